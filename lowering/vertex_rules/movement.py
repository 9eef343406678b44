"""Views, concatenation and padding emit nothing: they join the exchange of whoever reads them."""

import math

from ...dialects import ipu
from ...dialects.types import spec_of
from ...target.dtypes import Array
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import Part, Pending

_MOST_PARTS = 64
"""An operand of more parts is joined first, so that a chain of concatenations stays linear."""


@lowers(ipu.ViewOp)
def lower_view(emit: Emitter, op: ipu.ViewOp) -> Pending:
    return emit.view(emit[op.input], op.view)


@lowers(ipu.MarkerOp)
def lower_marker(emit: Emitter, op: ipu.MarkerOp) -> Pending:
    return emit[op.input]


def _over(emit: Emitter, operand: Pending, fill: Array | None) -> Pending:
    """The operand in a form that can lie over `fill`."""
    clashes = (
        fill is not None and operand.fill is not None and operand.fill.tobytes() != fill.tobytes()
    )
    if not math.prod(operand.shape):
        return Pending(operand.spec)
    return emit.joined(operand) if clashes or len(operand.parts) > _MOST_PARTS else operand


@lowers(ipu.ConcatOp)
def lower_concat(emit: Emitter, op: ipu.ConcatOp) -> Pending:
    spec, axis = spec_of(op.result), op.axis.data
    offset, ones = [0] * len(spec.shape), [1] * len(spec.shape)
    parts: list[Part] = []
    fill = None
    for value in op.operands:
        operand = _over(emit, emit[value], fill)
        fill = operand.fill if fill is None else fill
        parts += operand.shifted(offset, ones)
        offset[axis] += operand.shape[axis]
    return Pending(spec, tuple(parts), fill)


@lowers(ipu.PadOp)
def lower_pad(emit: Emitter, op: ipu.PadOp) -> Pending:
    operand = _over(emit, emit[op.input], op.fill.array)
    parts = tuple(operand.shifted(op.before.data, op.strides.data))
    return Pending(spec_of(op.result), parts, op.fill.array)
