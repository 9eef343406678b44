"""Ops that only rearrange elements. They are lowered into the exchange that feeds their reader."""

from functools import lru_cache
from typing import ClassVar

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def, var_operand_def

from ...target.dtypes import Array, Shape
from .. import views
from ..attributes import Int, Ints
from ..base import require
from ..dense import Dense
from ..traits import Aliases, Broadcasts, Reorders, SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp, require_axis, require_same_dtype


@lru_cache(maxsize=4096)
def _view(cls: type[views.View], *fields: tuple[str, Shape]) -> views.View:
    return cls(**dict(fields))


class ViewOp(PureOp):
    """An op that applies one view to its operand. Its properties are the fields of the view."""

    VIEW: ClassVar[type[views.View]]
    input = operand_def()
    traits = traits_def(Aliases(), SupportsFloat16())

    @property
    def view(self) -> views.View:
        return _view(self.VIEW, *[(name, x.data) for name, x in self.properties.items()])  # pyright: ignore

    def infer(self) -> list[Spec]:
        shape, dtype = spec_of(self.input)
        return [Spec(self.view.shape_after(shape), dtype)]

    def evaluate(self, *operands: Array) -> Array:
        return self.view.apply(operands[0])


@irdl_op_definition
class ReshapeOp(ViewOp):
    """The same elements, in row-major order, with another shape."""

    name = "ipu.reshape"
    VIEW: ClassVar[type[views.View]] = views.Reshape
    shape = prop_def(Ints)
    traits = traits_def(Reorders())


@irdl_op_definition
class TransposeOp(ViewOp):
    """Permutes the axes: axis i of the result is axis `perm[i]` of the operand."""

    name = "ipu.transpose"
    VIEW: ClassVar[type[views.View]] = views.Transpose
    perm = prop_def(Ints)
    traits = traits_def(Reorders())


@irdl_op_definition
class SliceOp(ViewOp):
    """Takes `starts:stops:steps` of each axis. Steps are positive: to go backwards, flip too."""

    name = "ipu.slice"
    VIEW: ClassVar[type[views.View]] = views.Slice
    starts = prop_def(Ints)
    stops = prop_def(Ints)
    steps = prop_def(Ints)


@irdl_op_definition
class FlipOp(ViewOp):
    """Reverses each of `axes`."""

    name = "ipu.flip"
    VIEW: ClassVar[type[views.View]] = views.Flip
    axes = prop_def(Ints)
    traits = traits_def(Reorders())


@irdl_op_definition
class BroadcastOp(ViewOp):
    """Repeats the operand to fill `shape`."""

    name = "ipu.broadcast"
    VIEW: ClassVar[type[views.View]] = views.Broadcast
    shape = prop_def(Ints)
    traits = traits_def(Broadcasts())


VIEW_OPS = {op.VIEW: op for op in (ReshapeOp, TransposeOp, SliceOp, FlipOp, BroadcastOp)}


@irdl_op_definition
class ConcatOp(PureOp):
    """Joins tensors along `axis`."""

    name = "ipu.concat"
    inputs = var_operand_def()
    axis = prop_def(Int)
    traits = traits_def(Aliases(), SupportsFloat16())

    def infer(self) -> list[Spec]:
        require(self.operands, "there is nothing to concatenate")
        require_same_dtype(*self.operands)
        axis, (first, dtype) = self.axis.data, spec_of(self.operands[0])
        require_axis(axis, len(first))
        total = 0
        for shape, _ in map(spec_of, self.operands):
            rest_agrees = shape[:axis] == first[:axis] and shape[axis + 1 :] == first[axis + 1 :]
            if len(shape) != len(first) or not rest_agrees:
                require(False, f"cannot join {list(first)} and {list(shape)} on axis {axis}")
            total += shape[axis]
        return [Spec((*first[:axis], total, *first[axis + 1 :]), dtype)]

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis.data)


@irdl_op_definition
class PadOp(PureOp):
    """Puts `fill` before and after each axis, and spaces its elements `strides` apart."""

    name = "ipu.pad"
    input = operand_def()
    before = prop_def(Ints)
    after = prop_def(Ints)
    strides = prop_def(Ints)
    fill = prop_def(Dense)
    traits = traits_def(Aliases(), SupportsFloat16())

    def infer(self) -> list[Spec]:
        shape, dtype = spec_of(self.input)
        before, after, strides = self.before.data, self.after.data, self.strides.data
        ranks = {len(before), len(after), len(strides)}
        require(ranks == {len(shape)}, "padding needs an entry for each axis")
        require(min((*before, *after), default=0) >= 0, "padding cannot be negative")
        require(min(strides, default=1) >= 1, "strides must be positive")
        require(self.fill.data.spec == ((), dtype), f"the fill must be a scalar of type {dtype}")
        axes = zip(shape, before, after, strides, strict=True)
        padded = [low + max((n - 1) * stride + 1, 0) + high for n, low, high, stride in axes]
        return [Spec(tuple(padded), dtype)]


__all__ = [
    "BroadcastOp",
    "ConcatOp",
    "FlipOp",
    "PadOp",
    "ReshapeOp",
    "SliceOp",
    "TransposeOp",
    "ViewOp",
]
