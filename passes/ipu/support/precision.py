"""Decides which float32 ops of a graph can work in float16. docs/float16.md gives the reasons.

`ranges.py` says how large each value is. A sweep from the outputs to the inputs then finds what
the readers of each value can bear: its rounding, and its overflow.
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
    summed_terms,
)
from ....analysis.graph.sensitivity import discrete_inputs
from ....analysis.graph.standardised import standardised
from ....dialects import ipu
from ....dialects.ipu.constants import stored_array, uniform_value
from ....dialects.traits import Aliases, SupportsFloat16

_FITS = 1.5 * HALF.largest
"""A bound up to this counts as in range, so that a bias does not push an activation out of it."""
_LINEAR = MAX_HALF_INTEGER * HALF.largest
"""A bound up to this is that of a few activations, added or scaled. Their squares lie far above."""

_BEFORE_PRODUCT = Origin.ROUNDED - 1
"""A demand for digits that even the last product must meet."""

_PERIODIC = (ipu.SinOp, ipu.CosOp, ipu.TanOp)
SATURATING = (ipu.TanhOp, ipu.SigmoidOp, ipu.ErfOp, ipu.AtanOp, ipu.SignOp, ipu.ClipOp)
"""These give for an infinity what they give for a large number."""


class _Demand(NamedTuple):
    """What a reader asks of a value."""

    unrounded_from: float = math.inf
    """The value must keep its digits if its `Origin` is this or later."""
    trusted_to: float = math.inf
    """The value must keep its range if its bound is above this.

    Up to here it is taken for an activation: if it overflowed, so would a tensor that the model
    returns or gives to a product, and float32 would not help.
    """

    def joined(self, other: "_Demand") -> "_Demand":
        return _Demand(*map(min, self, other))

    def allows_half(self, value: Range) -> bool:
        keeps_range = value.bound.magnitude <= max(self.trusted_to, _FITS)
        return value.suits_half and keeps_range and value.origin < self.unrounded_from


def plan_precision(root: Operation, kept: Container[Operation] = ()) -> set[Operation]:
    """The ops within `root` that are to work in float16. Those in `kept` are never among them."""
    ranges, discrete = find_ranges(root), discrete_inputs(root)
    demands = dict.fromkeys(ranges, _Demand())
    safe: list[Operation] = []
    for op in reversed(list(root.walk())):
        results: dict[SSAValue, _Demand] = {y: demands[y] for y in op.results if y in ranges}
        operands = {x: _Demand() for x in op.operands if x in ranges}
        for number, x in enumerate(op.operands):
            if x in ranges:
                operands[x] = operands[x].joined(_demand(op, number, ranges, results))
                demands[x] = demands[x].joined(operands[x])
        if _ends_demands(op, results):
            results = dict.fromkeys(results, _Demand())
        values = operands | results
        if (
            operands
            and op.has_trait(SupportsFloat16)
            and op not in kept
            and discrete.isdisjoint(values)
            and all(demand.allows_half(ranges[x]) for x, demand in values.items())
            and not any(_must_be_wide(op, ranges[y]) for y in results)
        ):
            safe.append(op)
    return _worth_converting(safe)


def _must_be_wide(op: Operation, result: Range) -> bool:
    """Exact values stay exact, and a sum is never taken on trust, nor one in a norm's gradient."""
    if standardised(op):
        return True
    return result.is_exact or (summed_terms(op) is not None and result.bound.magnitude > _FITS)


def _ends_demands(op: Operation, results: dict[SSAValue, _Demand]) -> bool:
    """Whether `op` is a product that rounds in any case. To ask for float16 is to accept that."""
    if not isinstance(op, ipu.ProductOp) or can_be_exact(op):
        return False
    return all(demand.unrounded_from > _BEFORE_PRODUCT for demand in results.values())


def _demand(
    op: Operation, number: int, ranges: dict[SSAValue, Range], results: dict[SSAValue, _Demand]
) -> _Demand:
    """What `op` asks of one operand, for itself and for the readers of its `results`."""
    if isinstance(op, ipu.SendOp):
        return _Demand(Origin.ROUNDED)  # the host may do anything with it
    if not op.has_trait(SupportsFloat16) or _ends_demands(op, results):
        return _Demand()
    demand = _own_demand(op, number, ranges[op.operands[number]])
    for y, later in results.items():
        if ranges[y].origin >= later.unrounded_from:
            demand = demand.joined(_Demand(max(later.unrounded_from, _strictest_passed_on(op))))
        if not isinstance(op, (ipu.ProductOp, ipu.RowOp, *SATURATING)):
            demand = demand.joined(
                _Demand(trusted_to=min(later.trusted_to, ranges[y].bound.magnitude))
            )
    return demand


def _strictest_passed_on(op: Operation) -> float:
    """The strictest demand for digits that `op` passes from its result to its operands."""
    if summed_terms(op) is not None:
        return Origin.RAW  # in a long sum the terms' rounding averages out
    return Origin.ROUNDED if isinstance(op, ipu.ProductOp | ipu.RowOp) else _BEFORE_PRODUCT


def _own_demand(op: Operation, number: int, operand: Range) -> _Demand:
    """What `op` asks of one operand, whoever reads its result."""
    if isinstance(op, ipu.SoftmaxOp):
        return _Demand(Origin.SETTABLE, _LINEAR)  # a parameter may be a mask
    if removes_mean(op):
        return _Demand(_BEFORE_PRODUCT, _LINEAR)
    is_constant = stored_array(op.operands[number]) is not None
    if isinstance(op, ipu.AddOp | ipu.SubOp | ipu.RowOp) and not is_constant:
        return _Demand(Origin.RAW, _LINEAR)  # it may cancel
    if summed_terms(op) is not None or isinstance(op, ipu.MulOp | ipu.WhereOp):
        return _Demand(trusted_to=_LINEAR)  # it may cancel, meet a zero, or not be chosen
    if _magnifies_errors(op, number, operand):
        return _Demand(Origin.ROUNDED)
    return _Demand()


def _is_test(op: Operation) -> bool:
    """Whether `op` gives only its operands' signs, or how they compare."""
    if isinstance(op, ipu.MapOp):
        return op.FUNCTION.is_predicate or isinstance(op, ipu.SignOp)
    return isinstance(op, ipu.CastOp) and op.to.data.kind == "b"


def _magnifies_errors(op: Operation, number: int, operand: Range) -> bool:
    """Whether rounding this operand could change the result by much more than its own rounding."""
    if is_near_pole(op, number, operand):
        return True
    if isinstance(op, _PERIODIC):
        return operand.bound.magnitude > math.pi
    if _is_test(op):
        # Rounding moves no number across zero, unless an offset has cancelled before.
        fixed = (0, math.inf, -math.inf)
        is_sign = len(op.operands) == 1 or any(uniform_value(x) in fixed for x in op.operands)
        return not is_sign or operand.origin is Origin.RAW
    return isinstance(op, ipu.SortOp)


def _worth_converting(backwards: list[Operation]) -> set[Operation]:
    """Leaves out the ops that do no arithmetic, unless float16 comes to them or goes from them."""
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
