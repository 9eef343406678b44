"""The `ipu-skip-integer-casts` pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder
from ...dialects.ipu.constants import stored_array, uniform_value
from ...dialects.types import spec_of
from ...target.dtypes import Array, finite_range, kind, widen
from ..rewriting import erase_dead_ops, replace_op

_ROUNDING_ROOM = 1.01
"""By how much rounding may raise a bound in one step."""


class _Bound(NamedTuple):
    """What is proved of a value. If its size is finite, it holds no infinity and no NaN."""

    size: float = math.inf
    is_whole: bool = False


def _of_array(array: Array) -> _Bound:
    array = widen(array)
    size = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return _Bound(size, kind(array.dtype) != "f" or bool((array == np.rint(array)).all()))


def _of_op(op: Operation, operands: Sequence[_Bound]) -> _Bound:
    """The bound of a float result, from those of the op's operands."""
    sizes, is_whole = [x.size for x in operands], all(x.is_whole for x in operands)
    match op:
        case ipu.ConstantOp() if (array := stored_array(op.result)) is not None:
            return _of_array(array)
        case _ if not all(map(math.isfinite, sizes)):
            return _Bound()
        case ipu.ViewOp() | ipu.CastOp() | ipu.ReluOp() | ipu.ClipOp():
            return _Bound(max(sizes), is_whole)
        case ipu.RoundOp():
            return _Bound(sizes[0] + 1, True)
        case ipu.AddOp() | ipu.SubOp():
            return _Bound(sum(sizes), is_whole)
        case ipu.MulOp():
            return _Bound(math.prod(sizes), is_whole)
        case ipu.StrictDivOp() if divisor := uniform_value(op.operands[1]):
            return _Bound(sizes[0] / abs(divisor))
        case ipu.PadOp():
            fill = _of_array(op.fill.array)
            return _Bound(sizes[0] + fill.size, is_whole and fill.is_whole)
        case ipu.ProductOp():
            # Rounding can at most double each term of a sum.
            return _Bound(2 * math.prod(sizes) * op.product.inputs * op.product.taps, is_whole)
        case _:
            return _Bound()


def _find_bounds(root: Operation) -> dict[SSAValue, _Bound]:
    bounds: dict[SSAValue, _Bound] = {}
    limits = cache(finite_range)
    for op in root.walk():
        if not isinstance(op, ipu.PureOp | ipu.ConstantOp | ipu.InputOp):
            continue
        if kind(dtype := spec_of(op.result).dtype) in "iu":
            bounds[op.result] = _Bound(max(abs(float(x)) for x in limits(dtype)), True)
        elif kind(dtype) == "f":
            size, is_whole = _of_op(op, [bounds.get(x, _Bound()) for x in op.operands])
            if size * _ROUNDING_ROOM <= float(limits(dtype)[1]):
                bounds[op.result] = _Bound(size * _ROUNDING_ROOM, is_whole)
    return bounds


def _is_lossless(cast: ipu.CastOp, bound: _Bound) -> bool:
    """Whether a cast to an integer keeps each value of an operand with this bound."""
    low, high = -bound.size, bound.size
    if isinstance(clip := cast.input.owner, ipu.ClipOp):
        first, last = map(uniform_value, clip.operands[1:])
        if first is not None and last is not None:
            low, high = min(first, last), last
    lowest, highest = finite_range(cast.to.data)
    return bound.is_whole and lowest <= low and high <= highest


def _is_to_integer(op: object) -> bool:
    """Whether `op` casts floats to integers that only one op reads."""
    if not isinstance(op, ipu.CastOp) or not op.result.has_one_use():
        return False
    return kind(spec_of(op.input).dtype) == "f" and kind(op.to.data) in "iu"


@dataclass(frozen=True)
class IpuSkipIntegerCasts(ModulePass):
    """Removes a cast from floats to integers and back, as between a quantiser and a dequantiser.

    The floats must provably be whole, in range and not NaN, so no bit of a result changes.
    """

    name = "ipu-skip-integer-casts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        casts = (inner for inner in op.walk() if isinstance(inner, ipu.CastOp))
        returns = [c for c in casts if kind(c.to.data) == "f" and _is_to_integer(c.input.owner)]
        if not returns:
            return
        bounds = _find_bounds(op)
        for back in returns:
            there = back.input.owner
            assert isinstance(there, ipu.CastOp)
            if _is_lossless(there, bounds.get(there.input, _Bound())):
                floats = GraphBuilder.before(back).tensor(there.input).astype(back.to.data)
                replace_op(back, [(floats + 0.0).value])  # an integer has no -0
        erase_dead_ops(op)
