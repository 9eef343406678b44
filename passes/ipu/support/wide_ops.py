"""Finds the ops that must keep their range because the samples show it, or the user says so."""

from collections.abc import Iterable, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from ....analysis.graph.ranges import HALF, is_wide
from ....analysis.graph.values import has_fact
from ....codelets.functions import Fact
from ....dialects import ipu
from ....dialects.types import spec_of

_HEADROOM = 4
"""A float16 value can be this many times the largest in the samples before it overflows."""


def _sources(op: Operation) -> list[SSAValue]:
    """Returns the wide floats that `op` reads and gives, with each view traced to its source."""
    read = [op.input] if isinstance(op, ipu.MarkerOp) else op.operands  # a stand-in has no values
    return [ipu.viewed_source(x)[0] for x in (*read, *op.results) if is_wide(x)]


def values_to_measure(ops: Iterable[Operation]) -> list[SSAValue]:
    """Returns the values of `ops` whose size only a run can show."""
    values = dict.fromkeys(x for op in ops for x in _sources(op))
    return [x for x in values if all(spec_of(x).shape) and not isinstance(x.owner, ipu.ConstantOp)]


def out_of_range(ops: Iterable[Operation], largest: Mapping[SSAValue, float]) -> set[Operation]:
    """Returns those of `ops` with a value whose `largest` magnitude does not suit float16.

    That is one within a factor of four of 65504, or one so small that it would lose precision.
    """
    unsuited = {
        x
        for x, size in largest.items()
        if size * _HEADROOM > HALF.largest or 0 < size < HALF.smallest_normal
    }
    return {op for op in ops if not unsuited.isdisjoint(_sources(op))}


def with_followers(root: Operation, named: Sequence[Operation]) -> set[Operation]:
    """Returns `named`, and the ops that their results reach before anything bounds them.

    The user has said that those results may be large. So if `%a` is named here, the sum and the
    norm are returned too, but not the product, which the user would have to name as well:

        %a = ipu.matmul %x, %w
        %b = ipu.add %x, %a
        %c = ipu.normalise %b
        %d = ipu.matmul %c, %w
    """
    found, large = set(named), set[SSAValue]()
    for op in root.walk() if named else ():
        if not isinstance(op, ipu.ProductOp) and not large.isdisjoint(op.operands):
            found.add(op)
        is_bounded = isinstance(op, ipu.RowOp | ipu.ConstantOp) or has_fact(op, Fact.SATURATES)
        if op in found and not is_bounded:
            large.update(filter(is_wide, op.results))
    return found
