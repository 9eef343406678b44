"""Decides which float32 ops of a graph can work in float16. docs/guides/float16.md says why.

`analysis/graph/ranges.py` estimates how large each value is. A sweep from the outputs to the inputs
then finds what each value's readers need: that it is not rounded, or that it does not overflow.

    %h = ipu.matmul %x, %w        // float16: whoever asks for it expects products to round
    %s = ipu.square %h            // float32: it may overflow, although the root would not
    %t = ipu.reduce %s {combiner = "add", axes = [1]}
    %n = ipu.sqrt %t
"""

import math
from collections.abc import Container
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ....analysis.graph.ranges import (
    HALF,
    MAX_HALF_INTEGER,
    Origin,
    Range,
    can_be_exact,
    find_ranges,
    is_near_pole,
    is_wide,
    removes_mean,
)
from ....analysis.graph.sensitivity import discrete_inputs
from ....analysis.graph.standardised import standardised
from ....analysis.graph.values import has_fact, has_hazard, summed_terms
from ....codelets.functions import Fact, Hazard
from ....dialects import ipu
from ....dialects.ipu.constants import stored_blob, uniform_value
from ....dialects.traits import Aliases, SupportsFloat16

_FITS = 1.5 * HALF.largest
"""A bound up to this counts as in range, so that a bias does not push an activation out of it."""
_LINEAR = MAX_HALF_INTEGER * HALF.largest
"""A bound up to this is that of a few activations, added or scaled. Their squares lie far above."""

_BEFORE_PRODUCT = Origin.ROUNDED - 1
"""As `_Needs.unrounded_from`, this keeps even the product that gives the value in float32."""


class _Needs(NamedTuple):
    """The conditions under which a reader needs a value in float32. By default it never does."""

    unrounded_from: float = math.inf
    """The value must not be rounded if its `Origin` is this or a later one."""
    largest_bound: float = math.inf
    """The value must keep float32's range if its bound is above this.

    Up to here it is taken for an activation: if it overflowed, so would a tensor that the model
    returns or gives to a product, and float32 would not help.
    """

    def joined(self, other: "_Needs") -> "_Needs":
        return _Needs(*map(min, self, other))

    def allows_half(self, value: Range) -> bool:
        keeps_range = value.bound.magnitude <= max(self.largest_bound, _FITS)
        return value.suits_half and keeps_range and value.origin < self.unrounded_from


def plan_precision(root: Operation, kept: Container[Operation] = ()) -> set[Operation]:
    """Returns the ops within `root` that are to work in float16, none of which is in `kept`."""
    ranges, discrete = find_ranges(root), discrete_inputs(root)
    all_needs = dict.fromkeys(ranges, _Needs())
    safe: list[Operation] = []
    for op in reversed(list(root.walk())):
        results: dict[SSAValue, _Needs] = {y: all_needs[y] for y in op.results if y in ranges}
        operands = {x: _Needs() for x in op.operands if x in ranges}
        for number, x in enumerate(op.operands):
            if x in ranges:
                operands[x] = operands[x].joined(_needs_of(op, number, ranges, results))
                all_needs[x] = all_needs[x].joined(operands[x])
        if _rounds_anyway(op, results):
            results = dict.fromkeys(results, _Needs())
        values = operands | results
        if (
            operands
            and op.has_trait(SupportsFloat16)
            and op not in kept
            and discrete.isdisjoint(values)
            and all(needs.allows_half(ranges[x]) for x, needs in values.items())
            and not any(_must_be_wide(op, ranges[y]) for y in results)
        ):
            safe.append(op)
    return _worth_converting(safe)


def _must_be_wide(op: Operation, result: Range) -> bool:
    """Whether `op` stays in float32 whoever reads its result.

    That holds for arithmetic on positions and masks, for a sum that may overflow, and for the
    scaling in a batch norm, whose gradient is a long sum.
    """
    if standardised(op):
        return True
    return result.is_exact or (summed_terms(op) is not None and result.bound.magnitude > _FITS)


def _rounds_anyway(op: Operation, results: dict[SSAValue, _Needs]) -> bool:
    """Whether `op` is a product that may work in float16 although a reader wants no rounding.

    Its sums are rounded in any case, so the reader's needs stop at the product:

        %h = ipu.matmul %x, %w   // float16
        %p = ipu.add %h, %one    // float32, for the logarithm
        %y = ipu.log %p
    """
    if not isinstance(op, ipu.ProductOp) or can_be_exact(op):
        return False
    return all(needs.unrounded_from > _BEFORE_PRODUCT for needs in results.values())


def _needs_of(
    op: Operation, number: int, ranges: dict[SSAValue, Range], results: dict[SSAValue, _Needs]
) -> _Needs:
    """Returns what `op` needs of one operand, for itself and for the readers of its `results`."""
    if isinstance(op, ipu.SendOp):
        return _Needs(Origin.ROUNDED)  # the host may do anything with it
    if not op.has_trait(SupportsFloat16) or _rounds_anyway(op, results):
        return _Needs()
    needs = _own_needs(op, number, ranges[op.operands[number]])
    for y, later in results.items():
        if ranges[y].origin >= later.unrounded_from:
            needs = needs.joined(_Needs(max(later.unrounded_from, _strictest_passed_on(op))))
        if not (isinstance(op, ipu.ProductOp | ipu.RowOp) or has_fact(op, Fact.SATURATES)):
            needs = needs.joined(
                _Needs(largest_bound=min(later.largest_bound, ranges[y].bound.magnitude))
            )
    return needs


def _strictest_passed_on(op: Operation) -> float:
    """Returns the earliest `unrounded_from` that `op` passes on from its result to its operands."""
    if summed_terms(op) is not None:
        return Origin.RAW  # in a long sum the terms' rounding averages out
    return Origin.ROUNDED if isinstance(op, ipu.ProductOp | ipu.RowOp) else _BEFORE_PRODUCT


def _own_needs(op: Operation, number: int, operand: Range) -> _Needs:
    """Returns what `op` needs of one operand, whoever reads its result.

    A difference needs an input unrounded, for example. If `%x` is 1000.1 and `%y` is 1000, the
    result is 0.1, but 0 in float16:

        %d = ipu.sub %x, %y
    """
    if isinstance(op, ipu.SoftmaxOp):
        return _Needs(Origin.SETTABLE, _LINEAR)  # a parameter may be a mask
    if removes_mean(op):
        return _Needs(_BEFORE_PRODUCT, _LINEAR)
    is_constant = stored_blob(op.operands[number]) is not None
    if isinstance(op, ipu.AddOp | ipu.SubOp | ipu.RowOp) and not is_constant:
        return _Needs(Origin.RAW, _LINEAR)  # it may cancel
    if summed_terms(op) is not None or isinstance(op, ipu.MulOp | ipu.WhereOp):
        return _Needs(largest_bound=_LINEAR)  # it may cancel, meet a zero, or not be chosen
    if _magnifies_errors(op, number, operand):
        return _Needs(Origin.ROUNDED)
    return _Needs()


def _is_test(op: Operation) -> bool:
    """Whether `op` gives only its operands' signs, or how they compare."""
    if isinstance(op, ipu.MapOp):
        return op.FUNCTION.is_predicate or isinstance(op, ipu.SignOp)
    return isinstance(op, ipu.CastOp) and op.to.data.kind == "b"


def _magnifies_errors(op: Operation, number: int, operand: Range) -> bool:
    """Whether rounding this operand could change the result by much more than its own rounding."""
    if is_near_pole(op, number, operand):
        return True
    if has_hazard(op, Hazard.PERIODIC):
        return operand.bound.magnitude > math.pi
    if _is_test(op):
        # Rounding moves no number across zero, unless an offset has cancelled before.
        fixed = (0, math.inf, -math.inf)
        is_sign = len(op.operands) == 1 or any(uniform_value(x) in fixed for x in op.operands)
        return not is_sign or operand.origin is Origin.RAW
    return isinstance(op, ipu.SortOp)


def _worth_converting(backwards: list[Operation]) -> set[Operation]:
    """Returns the ops without those that would only gain a cast on each side.

    A view, a cast or a comparison is converted only if an op before or after it is.
    """
    chosen: set[Operation] = set()
    for op in backwards:
        readers = (use.operation for y in op.results for use in y.uses)
        if not _only_follows(op) or not chosen.isdisjoint(readers):
            chosen.add(op)
    halves: set[SSAValue] = set()
    for op in reversed(backwards):
        if op in chosen or not halves.isdisjoint(op.operands):
            chosen.add(op)
            halves.update(filter(is_wide, op.results))
    return chosen


def _only_follows(op: Operation) -> bool:
    return op.has_trait(Aliases) or isinstance(op, ipu.CastOp | ipu.MarkerOp) or _is_test(op)
