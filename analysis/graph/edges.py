"""Finds the floats in which the least error could change the kind of a result.

An edge is a point where that happens: the threshold of a comparison, a pole, or the end of a
function's domain. If `%x` equals `%y`, the root is 0, but with any rounding in `%x` it may be NaN:

    %d = ipu.sub %x, %y
    %r = ipu.sqrt %d
"""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.ipu.constants import uniform_value
from ...target.dtypes import BOOL
from .sensitivity import sources_of, upstream
from .weights import is_rounded_product


def edge_inputs(root: Operation, only_directly: bool = False) -> set[SSAValue]:
    """Returns the floats within `root` that an op with an edge is computed from.

    The host and a user's vertex count as such ops, as they may do anything. With `only_directly`,
    the walk stops at a softmax or a product with trained weights, whose result is rounded anyway.
    """
    seeds = (value for op in root.walk() for value in _edge_operands(op))
    return upstream(seeds, lambda x: () if only_directly and _rounds_anyway(x) else sources_of(x))


def _rounds_anyway(result: SSAValue) -> bool:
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
        has_edge = op.FUNCTION.poles or op.FUNCTION.is_predicate or isinstance(op, ipu.SignOp)
        return op.operands[1 if isinstance(op, ipu.DivOp) else 0 :] if has_edge else ()
    if isinstance(op, ipu.CastOp):
        compares = op.to.data == BOOL
    else:
        compares = isinstance(op, ipu.SortOp | ipu.SendOp) or not isinstance(op, ipu.IpuOp)
    return op.operands if compares else ()
