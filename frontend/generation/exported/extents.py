"""How the shapes in a decoder follow from the number of tokens in its past and in its input."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp
from xdsl.ir import Attribute, SSAValue

from ....dialects import onnx
from ....dialects.onnx.types import dtype_of, shape_of, tensor_of
from ....errors import Error
from ....lowering.onnx_prepare.expand_functions import expanding_sweep
from ....passes.onnx.support.trial_types import infer_types
from ....target.dtypes import DType, Shape


class Sizes(NamedTuple):
    """The sizes of one call of a decoder."""

    past: int
    new: int
    spare: int = 0
    """The slots by which the cache is longer than the past."""


def types_at(module: ModuleOp, shapes: Mapping[str, Shape]) -> dict[SSAValue, Attribute]:
    """Returns the type that each value outside subgraphs has when the inputs have these shapes."""
    inputs = (op for op in module.ops if isinstance(op, onnx.InputOp))
    types: dict[SSAValue, Attribute] = {
        x.result: tensor_of(shapes[x.tensor.data], dtype_of(x.result.type)) for x in inputs
    }
    return infer_types(module, types, expanding_sweep())


class Extent(NamedTuple):
    """The length of an axis, as a constant and a factor for each of the `Sizes`."""

    constant: int
    past: int
    new: int
    spare: int

    @property
    def is_fixed(self) -> bool:
        return not (self.past or self.new or self.spare)

    def at(self, sizes: Sizes) -> int:
        return self.constant + sum(map(int.__mul__, self[1:], sizes))


@lru_cache
def _fit(points: tuple[Sizes, ...], lengths: tuple[int, ...]) -> Extent | None:
    """Returns the extent that has these lengths at these sizes, if there is one."""
    moves = np.subtract(points, points[0])
    factors = np.linalg.lstsq(moves, np.subtract(lengths, lengths[0]), rcond=None)[0]
    past, new, spare = (round(factor) for factor in factors.tolist())
    extent = Extent(lengths[0] - Extent(0, past, new, spare).at(points[0]), past, new, spare)
    fits = DYNAMIC_INDEX not in lengths and tuple(map(extent.at, points)) == lengths
    return extent if fits else None


class Extents:
    """The shape of each value for one row, found by inferring the types at a few sizes."""

    def __init__(self, module: ModuleOp, inputs: Mapping[Sizes, Mapping[str, Shape]]) -> None:
        """`inputs` has the inputs' shapes at each size. The first two differ in their past."""
        self._types: dict[Sizes, dict[SSAValue, Attribute]] = {}
        for sizes, shapes in inputs.items():
            # A model that was traced with one new token may take no more.
            with suppress(*(Error,) * (sizes.new > 1)):
                self._types[sizes] = types_at(module, shapes)
        self.takes_prompts = len(self._types) == len(inputs)
        """Whether a call may have several new tokens."""

    def _shapes(self, value: SSAValue) -> Sequence[Shape | None]:
        return [shape_of(types[value]) for types in self._types.values()]

    def dtype(self, value: SSAValue) -> DType | None:
        return dtype_of(next(iter(self._types.values()))[value])

    def of(self, value: SSAValue) -> tuple[Extent | None, ...] | None:
        """Returns the extents, with None for one that is not linear, or None if ranks differ."""
        shapes = [shape for shape in self._shapes(value) if shape is not None]
        if len(shapes) < len(self._types) or len(set(map(len, shapes))) > 1:
            return None
        return tuple(_fit(tuple(self._types), lengths) for lengths in zip(*shapes, strict=True))

    def linear(self, value: SSAValue) -> tuple[Extent, ...] | None:
        """Returns the extents, if all are linear in the sizes."""
        extents = self.of(value)
        return None if extents is None or None in extents else tuple(filter(None, extents))

    def is_fixed(self, value: SSAValue) -> bool:
        return len(set(self._shapes(value))) == 1

    def key_axes(self, value: SSAValue) -> set[int]:
        """Returns the axes that grow with the past, counted from the end, as -1 and below."""
        long, short = (reversed(shape or ()) for shape in self._shapes(value)[:2])
        return {~n for n, (a, b) in enumerate(zip(long, short, strict=False)) if a != b}
