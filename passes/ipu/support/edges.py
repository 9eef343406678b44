"""Finds the float values that may lie on an edge, where the least error changes a result's kind."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ....dialects import ipu
from ....target.dtypes import BOOL
from ....utils.xdsl_internals import ops_under
from .sensitivity import upstream

_ALL, _LAST = slice(None), slice(-1, None)
_EDGES = {
    **dict.fromkeys(("log", "log1p", "sqrt", "rsqrt", "reciprocal", "pow", "sign"), _ALL),
    **dict.fromkeys(("asin", "acos", "acosh", "atanh", "atan2", "strict_div", "cbrt"), _ALL),
    "div": _LAST,
}
"""For each function with a jump, a pole or a bounded domain, the operands in which it has that."""


def edge_inputs(root: Operation) -> set[SSAValue]:
    """The floats within `root` from which a comparison, a pole or a domain's end is reached.

    So are those that the host or a user's vertex reads, which may do anything with them.
    """
    return upstream(value for op in ops_under(root) for value in _edge_operands(op))


def _edge_operands(op: Operation) -> Sequence[SSAValue]:
    if isinstance(op, ipu.MapOp):
        function = op.FUNCTION
        return op.operands[_ALL if function.is_predicate else _EDGES.get(function.name, slice(0))]
    if isinstance(op, ipu.CastOp):
        compares = op.to.data == BOOL
    else:
        compares = isinstance(op, ipu.SortOp | ipu.SendOp) or not isinstance(op, ipu.IpuOp)
    return op.operands if compares else ()
