"""The `tile` dialect: data placed by hand. Row i of a tensor `[T, *shard]` lies on `tiles[i]`.

No op is `Pure`, so none is merged or folded, and they run in the order in which they are written.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import get_args

import numpy as np
from xdsl.ir import Dialect
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.utils.exceptions import VerifyException

from ..codelets import Codelet
from ..codelets.bits import Distribution
from ..target.dtypes import FLOAT32, DType
from .attributes import Int, Ints, PlainAttr, Text
from .base import BaseOp, require
from .module import target_of
from .types import Spec, spec_of
from .vertex import Axis, Layout
from .vertex.attributes import CodeletAttr
from .vertex.signatures import check_field, result_layouts, signature_of

COUNTER: DType = np.dtype(np.uint32)
"""The type of each of the two words of a cycle count."""


def sharded(spec: Spec, tiles: Sequence[int], axis: int = 0) -> Layout:
    """Returns the layout in which entry i along `axis` lies whole on `tiles[i]`."""
    count = len(tiles)
    require(count, "the list of tiles is empty")
    fits = 0 <= axis < len(spec.shape) and spec.shape[axis] == count
    require(fits, f"a {spec} does not have one shard for each of {count} tiles")
    axes = [Axis(0, 1, 1) if a == axis else Axis.whole(n) for a, n in enumerate(spec.shape)]
    is_range = tuple(tiles) == tuple(range(tiles[0], tiles[0] + count))
    layout = Layout(*spec, tuple(axes), (count,), tiles[0] if is_range else tuple(tiles))
    layout.verify()
    return layout


def operand_layouts(
    specs: Sequence[Spec], tiles: Sequence[int], axes: Sequence[int] | None
) -> list[Layout]:
    """Returns the layout of each operand, sharded along its entry in `axes`, or along axis 0."""
    axes = [0] * len(specs) if axes is None else axes
    require(len(axes) == len(specs), "expected one tile axis for each operand")
    return [sharded(spec, tiles, axis) for spec, axis in zip(specs, axes, strict=True)]


def mapped_layouts(codelet: Codelet, operands: Sequence[Layout]) -> list[Layout]:
    """Returns the layouts of the results of `codelet` on sharded operands."""
    results = result_layouts(codelet, operands)
    require(all(r.combiner is None for r in results), "a vertex cannot reduce across tiles")
    return results


@irdl_attr_definition
class TileListsAttr(PlainAttr[tuple[tuple[int, ...], ...]]):
    name = "tile.lists"
    HOLDS = tuple[tuple[int, ...], ...]


def _verify_range(op: BaseOp, tiles: Sequence[int]) -> None:
    count = target_of(op).tiles
    if (wrong := next((tile for tile in tiles if not 0 <= tile < count), None)) is not None:
        require(False, f"tile {wrong} is out of range: the tiles are 0 to {count - 1}")


def _verify_results(op: BaseOp, expected: Sequence[Spec]) -> None:
    if list(expected) != (found := [spec_of(result) for result in op.results]):
        wanted, given = (", ".join(map(str, specs)) or "absent" for specs in (expected, found))
        require(False, f"the result should be {wanted}, not {given}")


class TileOp(BaseOp):
    """An op whose results lie on `tiles`, in which a tile may repeat."""

    tiles = prop_def(Ints)

    @abstractmethod
    def infer(self) -> Sequence[Spec]:
        """Returns the result types. Raises VerifyException if the op is malformed."""

    def layout(self, spec: Spec) -> Layout:
        """Returns the layout of a result of type `spec` on the op's tiles."""
        return sharded(spec, self.tiles.data)

    def verify_(self) -> None:
        _verify_range(self, self.tiles.data)
        _verify_results(self, self.infer())


@irdl_op_definition
class PutOp(TileOp):
    """Places row i of a tensor on `tiles[i]`."""

    name = "tile.put"
    input = operand_def()
    result = result_def()

    def infer(self) -> list[Spec]:
        return [self.layout(spec_of(self.input)).spec]


@irdl_op_definition
class ReplicateOp(TileOp):
    """Places a copy of a tensor on each of `tiles`. The result has a new first axis for them."""

    name = "tile.replicate"
    input = operand_def()
    result = result_def()

    def infer(self) -> list[Spec]:
        shape, dtype = spec_of(self.input)
        return [self.layout(Spec((len(self.tiles.data), *shape), dtype)).spec]


@irdl_op_definition
class GatherOp(TileOp):
    """Places row `indices[i]` of a tensor on `tiles[i]`."""

    name = "tile.gather"
    input = operand_def()
    result = result_def()
    indices = prop_def(Ints)

    def infer(self) -> list[Spec]:
        (shape, dtype), indices = spec_of(self.input), self.indices.data
        require(len(indices) == len(self.tiles.data), "expected one index for each tile")
        inside = shape and all(0 <= index < shape[0] for index in indices)
        require(inside, f"an index is out of range for a {Spec(shape, dtype)}")
        return [self.layout(Spec((len(indices), *shape[1:]), dtype)).spec]


@irdl_op_definition
class MapOp(TileOp):
    """Runs a codelet on each tile's shards. The codelet sees the tile axis as one of its own.

    `axes` names the tile axis of each operand, where that is not the first. `inplace` asks to
    overwrite an operand where that is safe. A codelet without operands writes the declared results;
    if it has one axis fewer than they have, it writes the same shard on each tile.
    """

    name = "tile.map"
    inputs = var_operand_def()
    outputs = var_result_def()
    codelet = prop_def(CodeletAttr)
    axes = opt_prop_def(Ints)
    inplace = opt_prop_def(Int)

    @property
    def operand_layouts(self) -> list[Layout]:
        specs = [spec_of(operand) for operand in self.operands]
        return operand_layouts(specs, self.tiles.data, self.axes.data if self.axes else None)

    def generated_layouts(self) -> list[Layout]:
        """Returns the layouts that a codelet without operands writes."""
        fields, count = signature_of(self.codelet.data, []).results, len(self.results)
        require(len(fields) == count, f"expected {len(fields)} results, not {count}")
        layouts: list[Layout] = []
        for field, result in zip(fields, self.results, strict=True):
            layout = self.layout(spec_of(result))
            if len(field.indices) < len(layout.shape):
                shape, axes = layout.shape[1:], layout.axes[1:]
                layout = Layout(shape, layout.dtype, axes, layout.grid, layout.tiles)
            check_field("the result", field, layout)
            layouts.append(layout)
        return layouts

    def infer(self) -> list[Spec]:
        codelet, operands = self.codelet.data, self.operand_layouts
        if self.inplace is not None:
            number = self.inplace.data
            require(0 <= number < len(operands), f"there is no operand {number} to overwrite")
        if not operands:
            self.generated_layouts()
            return [spec_of(result) for result in self.results]
        return [layout.spec for layout in mapped_layouts(codelet, operands)]

    def verify_(self) -> None:
        super().verify_()
        codelet = self.codelet.data
        try:
            codelet.check(target_of(self), [layout.block for layout in self.operand_layouts])
        except ValueError as error:
            raise VerifyException(f"{codelet.NAME}: {error}") from None


@irdl_op_definition
class RandomOp(TileOp):
    """`size` new float32 numbers on each tile: uniform in [0, 1), or standard normal."""

    name = "tile.random"
    result = result_def()
    size = prop_def(Int)
    distribution = prop_def(Text)

    def infer(self) -> list[Spec]:
        known = get_args(Distribution)
        require(self.distribution.data in known, f"the distribution must be {' or '.join(known)}")
        require(self.size.data > 0, "the size must be positive")
        return [self.layout(Spec((len(self.tiles.data), self.size.data), FLOAT32)).spec]


@irdl_op_definition
class CycleCountOp(TileOp):
    """The estimated cycles so far on each tile, as two words, the low one first."""

    name = "tile.cycle_count"
    result = result_def()

    def infer(self) -> list[Spec]:
        return [self.layout(Spec((len(self.tiles.data), 2), COUNTER)).spec]


@irdl_op_definition
class BarrierOp(BaseOp):
    """Returns its operands unchanged, each on its own `tiles`. No work overlaps across it."""

    name = "tile.barrier"
    inputs = var_operand_def()
    outputs = var_result_def()
    tiles = prop_def(TileListsAttr)

    @property
    def layouts(self) -> list[Layout]:
        lists = self.tiles.data
        require(len(lists) == len(self.operands), "expected a list of tiles for each operand")
        return list(map(sharded, map(spec_of, self.operands), lists))

    def infer(self) -> list[Spec]:
        return [layout.spec for layout in self.layouts]

    def verify_(self) -> None:
        for tiles in self.tiles.data:
            _verify_range(self, tiles)
        _verify_results(self, self.infer())


TILE = Dialect(
    "tile",
    [PutOp, ReplicateOp, GatherOp, MapOp, RandomOp, CycleCountOp, BarrierOp],
    [TileListsAttr],
)
