"""Interval arithmetic that proves where a tensor's elements lie, whatever a program's inputs are.

The rules follow from the columns of `FUNCTIONS`, and know no dialect. `graph/values.py` applies
them to an `ipu` graph, `graph/hidden_blocks.py` to the blocks of a mask, and the compiled kernels
to their own expressions.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..codelets.functions import Fact, Function
from ..dialects.blobs import Statistics
from ..target.dtypes import BOOL, FLOAT32, Array, DType, finite_range, kind

_EXACT_INTEGERS = 2.0**53
"""Bounds are float64, which holds every integer below this."""
_LARGEST = finite_range(FLOAT32)[1]
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-3, 1e-6
"""More than any engine errs by in a function that it approximates, such as `exp`."""


class Bounds(NamedTuple):
    """What holds for all elements of a tensor. A field may be an array, with one entry a block.

    `low` and `high` enclose every element but NaN, and may be infinite. -0.0 counts as less than
    0.0, so that a quotient by a square keeps its sign.
    """

    low: Any
    high: Any
    is_whole: bool = False
    """Whether every finite element is an integer."""
    may_be_nan: Any = False

    @classmethod
    def of_type(cls, dtype: DType) -> "Bounds":
        """Returns the bounds of any tensor of `dtype`."""
        if kind(dtype) not in "iub":
            return UNKNOWN
        low, high = finite_range(dtype)
        return cls(float(low), float(high), is_whole=True)

    @classmethod
    def of_constant(cls, found: Statistics) -> "Bounds":
        return cls(found.low or -0.0, found.high, found.is_whole) if found.is_finite else UNKNOWN

    @classmethod
    def hull(cls, parts: Iterable["Bounds"]) -> "Bounds":
        """Returns the bounds of a tensor whose elements all come from `parts`."""
        return reduce(Bounds._joined, parts)

    def _joined(self, other: "Bounds") -> "Bounds":
        is_lower = (other.low < self.low) | ((other.low == self.low) & np.signbit(other.low))
        low = _where(is_lower, other.low, self.low)
        high = np.maximum(self.high, other.high)
        is_whole = self.is_whole and other.is_whole
        return Bounds(low, high, is_whole, self.may_be_nan | other.may_be_nan)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def are_integers_within(self, low: float, high: float) -> bool:
        """Whether every element is an integer from `low` to `high`."""
        inside = low <= float(self.low) and float(self.high) <= high
        return self.is_whole and inside and not self.may_be_nan


UNKNOWN = Bounds(-np.inf, np.inf, may_be_nan=True)


def applied(function: Function, operands: Sequence[Bounds], dtype: DType) -> Bounds:
    """Returns the bounds of the result of `function`, for operands of `dtype`."""
    if function.name == "where":
        return _selected(*operands)
    if function.is_predicate:
        return _compared(function, operands)
    if kind(dtype) == "b" and function.name in ("and", "or", "xor", "not"):
        truths = [x.astype(BOOL) for x in _grid(operands, ())]
        return _extremes(function.body(*truths).astype(np.float64), len(operands))
    if kind(dtype) != "f" and Fact.KEEPS_WHOLE not in function.facts:
        return Bounds.of_type(dtype)
    low, high, is_whole, may_be_nan = image(function, operands)
    if not function.facts & (Fact.KEEPS_WHOLE | Fact.GIVES_WHOLE | Fact.ROUNDS_ONCE):
        low, high = _lowered(low), -_lowered(-high)
    if Fact.EXACT in function.facts:
        low = np.where(low == 0, -0.0, low)  # engines differ in which of two zeros is the greater
    least, greatest = function.limits
    low, high = np.where(low <= least, least, low), np.minimum(high, greatest)
    return rounded(Bounds(low, high, is_whole, may_be_nan), function.result_dtype(dtype))


def image(function: Function, operands: Sequence[Bounds]) -> Bounds:
    """Returns the bounds of `function` on floats, before its result is rounded.

    A function that is monotone between some points has its extremes at those or at the ends. So
    for `square` from -2 to 3, it is enough to try -2, 0 and 3.
    """
    if Fact.MONOTONE not in function.facts:
        return Bounds(*function.limits, may_be_nan=True)
    # The largest floats are tried too, in case an infinite end gives NaN.
    turns = (-_LARGEST, -0.0, 0.0, _LARGEST, *function.turns, *function.poles)
    with np.errstate(all="ignore"):
        found = _extremes(function.body(*_grid(operands, turns)), len(operands))
    keeps_whole = Fact.KEEPS_WHOLE in function.facts and all(x.is_whole for x in operands)
    may_be_nan = reduce(np.logical_or, (x.may_be_nan for x in (found, *operands)))
    if function.name == "pow":  # the power of a negative number swings with the exponent
        base, exponent = operands
        if np.any(np.signbit(base.low) & (exponent.low != exponent.high)):
            return UNKNOWN
    is_whole = keeps_whole or Fact.GIVES_WHOLE in function.facts
    return Bounds(found.low, found.high, is_whole, may_be_nan)


def converted(x: Bounds, dtype: DType) -> Bounds:
    """Returns the bounds of a cast to `dtype`."""
    if kind(dtype) == "b":
        always, ever = (x.low > 0) | (x.high < 0), (x.low != 0) | (x.high != 0) | x.may_be_nan
        return Bounds(always * 1.0, ever * 1.0, True)
    if kind(dtype) != "f":
        x = x._replace(low=np.trunc(x.low), high=np.trunc(x.high))
    return rounded(x, dtype)


def summed(term: Bounds, count: int, dtype: DType) -> Bounds:
    """Returns the bounds of a sum of `count` terms, in any order, that accumulates in `dtype`."""
    # Rounding can at most double a term. It cannot take a sum of like signs below one of them.
    low, high = min(term.low, 2 * count * term.low), max(term.high, 2 * count * term.high)
    total = rounded(term._replace(low=low, high=high), dtype)
    may_cancel = total.low == -np.inf and total.high == np.inf
    return UNKNOWN if may_cancel or not count else total


def rounded(x: Bounds, dtype: DType) -> Bounds:
    """Returns `x` as `dtype` holds it. Nothing is known of an integer that may have wrapped."""
    low, high, unknown = np.asarray(x.low), np.asarray(x.high), Bounds.of_type(dtype)
    if kind(dtype) == "f":
        with np.errstate(all="ignore"):
            low, high = (end.astype(dtype).astype(np.float64) for end in (low, high))
        is_lost = np.isnan(low) | np.isnan(high)  # as in a float8 that has no infinity
        is_whole, may_be_nan = x.is_whole, x.may_be_nan | is_lost
    else:
        is_lost = (low < unknown.low) | (high > unknown.high) | x.may_be_nan
        is_lost = is_lost | (np.maximum(-low, high) >= _EXACT_INTEGERS)
        low, is_whole, may_be_nan = low + 0.0, True, False  # an integer has no -0.0
    low, high = _where(is_lost, unknown.low, low), _where(is_lost, unknown.high, high)
    return Bounds(low, high, is_whole, may_be_nan)


def _where(condition: ArrayLike, then: ArrayLike, otherwise: ArrayLike) -> Any:
    """Returns what `np.where` does, but a scalar for scalars."""
    return np.where(condition, then, otherwise)[()]


def _selected(condition: Bounds, then: Bounds, otherwise: Bounds) -> Bounds:
    either = Bounds.hull([then, otherwise])
    low, high, _, may_be_nan = (
        _where(condition.low, a, _where(condition.high, both, b))
        for a, both, b in zip(then, either, otherwise, strict=True)
    )
    return Bounds(low, high, either.is_whole, may_be_nan)


def _compared(function: Function, operands: Sequence[Bounds]) -> Bounds:
    """Returns the bounds of a predicate: 1 to 1 if it always holds, and 0 to 0 if it never does."""
    if function.arity == 1:
        return Bounds.of_type(BOOL)
    a, b = operands
    # The answer depends only on the sign of a - b, so the ends and a tie cover all cases.
    meet = (a.low <= b.high) & (b.low <= a.high)
    first, last = function.body(a.low, b.high), function.body(a.high, b.low)
    tie = _where(meet, function.body(0, 0), first)
    unsure = np.logical_or(a.may_be_nan, b.may_be_nan)
    return Bounds((first & last & tie & ~unsure) * 1.0, (first | last | tie | unsure) * 1.0, True)


def _grid(operands: Sequence[Bounds], turns: Sequence[float]) -> list[Array]:
    """Returns each operand's ends and the `turns` between them, on a leading axis of its own."""
    rank = max(np.ndim(end) for x in operands for end in x[:2])
    points: list[Array] = []
    for axis, (low, high, _, _) in enumerate(operands):
        own = [low, high]
        for turn in turns:
            is_inside = np.logical_and(low <= turn, turn <= high)
            if turn == 0 and np.signbit(turn):
                is_inside = is_inside & np.signbit(low)
            if is_inside.any():
                own.append(np.where(is_inside, turn, low))
        stack = np.array(np.broadcast_arrays(*own) if rank else own, np.float64)
        later = len(operands) - 1 - axis + rank - (stack.ndim - 1)
        points.append(stack.reshape(*[1] * axis, len(own), *[1] * later, *stack.shape[1:]))
    return points


def _extremes(values: Array, axes: int) -> Bounds:
    """Returns the bounds of `values` over their first `axes`, or 0 to 0 where all are NaN."""
    values = values.reshape(-1, *values.shape[axes:])
    is_nan = np.isnan(values)
    low, high = (np.where(is_nan.all(0), 0, f.reduce(values)) for f in (np.fmin, np.fmax))
    is_negative = (np.signbit(values) & ~is_nan).any(0)
    return Bounds(np.copysign(low, 0.5 - is_negative), high[()], may_be_nan=is_nan.any(0))


def _lowered(low: Array) -> Array:
    """Returns a lower bound with room for an approximation's error, which changes no sign."""
    positive = np.maximum(low * (1 - _RELATIVE_ERROR) - _ABSOLUTE_ERROR, 0.0)
    negative = low * (1 + _RELATIVE_ERROR) - _ABSOLUTE_ERROR
    return np.where(np.signbit(low), negative, positive)
