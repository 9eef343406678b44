"""What the form of a formula says about its sign, which decides where its slope needs a guard."""

from enum import IntEnum

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.ipu.constants import stored_array, uniform_value
from ...dialects.types import spec_of
from ...target.dtypes import kind, widen

_MAX_DEPTH = 10


class Sign(IntEnum):
    """What is known of all the elements of a tensor, from the least to the most."""

    UNKNOWN = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


def sign_of(value: SSAValue, depth: int = _MAX_DEPTH) -> Sign:
    """Returns the sign that `value` has for any inputs, as a variance plus an epsilon has."""
    op = value.owner
    if not isinstance(op, Operation) or kind(spec_of(value).dtype) != "f" or not depth:
        return Sign.UNKNOWN
    if (stored := stored_array(value)) is not None:
        least = widen(stored).min(initial=1)
        return Sign(int(least >= 0) + int(least > 0))

    def signs() -> list[Sign]:
        return [sign_of(operand, depth - 1) for operand in op.operands]

    match op:
        case ipu.SquareOp() | ipu.AbsOp() | ipu.ReluOp() | ipu.ExpOp():
            return Sign.NOT_NEGATIVE
        case ipu.MulOp() if op.operands[0] is op.operands[1]:
            return Sign.NOT_NEGATIVE
        case ipu.PowOp() if (n := uniform_value(op.operands[1])) is not None and n % 2 == 0:
            return Sign.NOT_NEGATIVE
        case ipu.AddOp():
            return Sign.UNKNOWN if Sign.UNKNOWN in (both := signs()) else max(both)
        case ipu.MulOp() | ipu.DivOp():
            return min(Sign.NOT_NEGATIVE, *signs())  # it may underflow
        case ipu.PowOp() | ipu.CastOp():
            return min(Sign.NOT_NEGATIVE, sign_of(op.operands[0], depth - 1))
        case ipu.PadOp() if op.fill.array == 0:
            return min(Sign.NOT_NEGATIVE, *signs())
        case ipu.ViewOp() | ipu.MarkerOp() | ipu.SqrtOp():
            return sign_of(op.operands[0], depth - 1)
        case ipu.ReduceOp() | ipu.PoolOp() if op.combiner.data != "mul":
            return min(signs())
        case _:
            return Sign.UNKNOWN
