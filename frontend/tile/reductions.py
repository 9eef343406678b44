"""The primitives that reduce the last axes of each shard, or accumulate along one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...codelets.combiners import Combiner
from ...codelets.reduction import Reduce
from ...codelets.sorting import Cumulate
from ...target.dtypes import kind
from .array import as_integers
from .elementwise import expect_operands
from .errors import TileNotImplementedError, TileTypeError, tile_assert
from .placing import tile_put_sharded
from .primitive import Primitive, Tiles, run_codelet


def _reduce(
    name: str,
    combiner: Combiner,
    kinds: str,
    tiles: Tiles,
    operands: Sequence[Any],
    axes: Sequence[int],
) -> list[Any]:
    (x,) = expect_operands(name, operands, 1)
    if kind(x.dtype) not in kinds:
        raise TileTypeError(f"{name} cannot take {x.dtype}")
    rank, axes = x.ndim - 1, as_integers("the axes", axes)
    from_end = tuple(sorted(axis - rank if axis >= 0 else axis for axis in axes))
    if len(axes) > rank or from_end != tuple(range(-len(axes), 0)):
        raise TileNotImplementedError(
            f"{name}: {axes} are not the last axes of a shard of shape {x.shape[1:]}"
        )
    (reduced,) = run_codelet(Reduce(combiner, x.dtype, x.dtype, from_end), tiles, [x])
    return [reduced.reshape(x.shape[: x.ndim - len(axes)])]


def reduction_primitive(name: str, combiner: Combiner, kinds: str) -> Primitive:
    """Returns a primitive that reduces with `combiner`. It takes elements of the dtype `kinds`."""
    return Primitive(name, partial(_reduce, name, combiner, kinds))


def cumulative_primitive(name: str, combiner: Combiner) -> Primitive:
    """Returns a primitive that gives the running results of `combiner` along an axis."""

    def lower(
        tiles: Tiles, operands: Sequence[Any], axis: int = 0, reverse: bool = False
    ) -> list[Any]:
        (x,) = expect_operands(name, operands, 1)
        if kind(x.dtype) not in "fiu":
            raise TileTypeError(f"{name} cannot take {x.dtype}")
        rank, (axis,) = x.ndim - 1, as_integers("the axis", [axis])
        tile_assert(-rank <= axis < rank, f"{name}: a shard of rank {rank} has no axis {axis}")
        codelet = Cumulate(combiner, x.dtype, axis % rank - rank)
        if not reverse:
            return run_codelet(codelet, tiles, [x])
        backwards = (*[slice(None)] * (axis % rank + 1), slice(None, None, -1))
        (running,) = run_codelet(codelet, tiles, [x[backwards]])
        return [tile_put_sharded(running[backwards], tiles).array]

    return Primitive(name, lower)
