"""Finds the float values that may lie on an edge, where the least error changes a result's kind."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.ipu.constants import uniform_value
from ...target.dtypes import BOOL
from .sensitivity import upstream
from .weights import is_rounded_product

_ALL, _LAST = slice(None), slice(-1, None)
_EDGES = {
    **dict.fromkeys(("log", "log1p", "sqrt", "rsqrt", "reciprocal", "pow", "sign"), _ALL),
    **dict.fromkeys(("asin", "acos", "acosh", "atanh", "atan2", "strict_div", "cbrt"), _ALL),
    "div": _LAST,
}
"""For each function with a jump, a pole or a bounded domain, the operands in which it has that."""


def edge_inputs(root: Operation, only_directly: bool = False) -> set[SSAValue]:
    """The floats within `root` from which a comparison, a pole or a domain's end is reached.

    So are those that the host or a user's vertex reads, which may do anything with them. With
    `only_directly`, the way may not lead through trained weights or a softmax, which blur it.
    """
    seeds = (value for op in root.walk() for value in _edge_operands(op))
    return upstream(seeds, lambda value: only_directly and _blurs(value))


def _blurs(result: SSAValue) -> bool:
    return isinstance(result.owner, ipu.SoftmaxOp) or is_rounded_product(result)


def _is_rectifier(test: ipu.MapOp) -> bool:
    """Whether `test` is the x < 0 of a leaky ReLU or an ELU, whose two sides meet at 0."""
    if not isinstance(test, ipu.LessOp) or uniform_value(test.operands[1]) != 0:
        return False
    x, readers = test.operands[0], (use.operation for use in test.result.uses)
    return all(
        isinstance(op, ipu.WhereOp) and op.operands[2] is x and _is_zero_with(op.operands[1], x)
        for op in readers
    )


def _is_zero_with(value: SSAValue, x: SSAValue, depth: int = 3) -> bool:
    """Whether `value` is a multiple of `x`, or of its expm1."""
    if depth and isinstance(op := value.owner, ipu.MulOp | ipu.DivOp | ipu.Expm1Op):
        factors = op.operands if isinstance(op, ipu.MulOp) else op.operands[:1]
        return value is x or any(_is_zero_with(factor, x, depth - 1) for factor in factors)
    return value is x


def _edge_operands(op: Operation) -> Sequence[SSAValue]:
    if isinstance(op, ipu.MapOp):
        if isinstance(op, ipu.IsNanOp | ipu.IsInfOp) or _is_rectifier(op):
            return ()
        function = op.FUNCTION
        return op.operands[_ALL if function.is_predicate else _EDGES.get(function.name, slice(0))]
    if isinstance(op, ipu.CastOp):
        compares = op.to.data == BOOL
    else:
        compares = isinstance(op, ipu.SortOp | ipu.SendOp) or not isinstance(op, ipu.IpuOp)
    return op.operands if compares else ()
