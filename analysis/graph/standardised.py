"""Recognises the step of a batch normalisation that divides by the batch's own deviation."""

import math
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.ipu.constants import uniform_value
from ...dialects.types import spec_of


class Standardised(NamedTuple):
    scale: SSAValue
    elements: int
    """How many elements share one deviation."""


def _operands(value: SSAValue, op_class: type[Operation]) -> list[SSAValue]:
    return list(value.owner.operands) if isinstance(value.owner, op_class) else []


def standardised(op: Operation) -> Standardised | None:
    """Matches `x * (scale / sqrt(mean(square(x)) + epsilon))`.

    Such a result is about as large as `scale`, however large `x` is. Bounds on each op alone would
    miss that, as they cannot tell that the divisor grows with `x`.
    """
    if not isinstance(op, ipu.MulOp) or not (quotient := _operands(op.operands[1], ipu.DivOp)):
        return None
    scale, value = quotient
    constants: list[float | None] = []
    for op_class in (ipu.SqrtOp, ipu.AddOp, ipu.DivOp):
        if not (operands := _operands(value, op_class)):
            return None
        value = operands[0]
        constants += map(uniform_value, operands[1:])
    total, (epsilon, divisor) = value.owner, constants
    if not isinstance(total, ipu.ReduceOp) or total.combiner.data != "add":
        return None
    count = math.prod(spec_of(total.input).shape[axis] for axis in total.axes.data)
    is_of_x = _operands(total.input, ipu.SquareOp) == [op.operands[0]]
    matches = is_of_x and divisor == count and epsilon is not None and epsilon >= 0
    return Standardised(scale, count) if matches else None
