"""Vertex rules for views, concatenation and padding, which merge into their reader's exchange."""

import math

from ...dialects import ipu
from ...dialects.types import spec_of
from ...dialects.views import MAX_CHAIN
from ...target.dtypes import Array
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor, Part

_MAX_PARTS = 64
"""The most parts of an operand that stays lazy, so that chained concatenations take linear time."""


@lowers(ipu.ViewOp)
def lower_view(emit: Emitter, op: ipu.ViewOp) -> LazyTensor:
    viewed = emit.view(emit[op.input], op.view)
    is_long = any(len(part.views) > MAX_CHAIN for part in viewed.parts)
    return emit.joined(viewed) if is_long else viewed


@lowers(ipu.MarkerOp)
def lower_marker(emit: Emitter, op: ipu.MarkerOp) -> LazyTensor:
    return emit[op.input]


def _compatible_with_fill(emit: Emitter, operand: LazyTensor, fill: Array | None) -> LazyTensor:
    """`operand`, joined into one variable if its fill is not `fill` or it has too many parts."""
    clashes = (
        fill is not None and operand.fill is not None and operand.fill.tobytes() != fill.tobytes()
    )
    if not math.prod(operand.shape):
        return LazyTensor(operand.spec)
    return emit.joined(operand) if clashes or len(operand.parts) > _MAX_PARTS else operand


@lowers(ipu.ConcatOp)
def lower_concat(emit: Emitter, op: ipu.ConcatOp) -> LazyTensor:
    spec, axis = spec_of(op.result), op.axis.data
    offset, ones = [0] * len(spec.shape), [1] * len(spec.shape)
    parts: list[Part] = []
    fill = None
    for value in op.operands:
        operand = _compatible_with_fill(emit, emit[value], fill)
        fill = operand.fill if fill is None else fill
        parts += operand.shifted(offset, ones)
        offset[axis] += operand.shape[axis]
    return LazyTensor(spec, tuple(parts), fill)


@lowers(ipu.PadOp)
def lower_pad(emit: Emitter, op: ipu.PadOp) -> LazyTensor:
    operand = _compatible_with_fill(emit, emit[op.input], op.fill.array)
    parts = tuple(operand.shifted(op.before.data, op.strides.data))
    return LazyTensor(spec_of(op.result), parts, op.fill.array)
