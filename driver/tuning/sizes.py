"""The search along one size, such as the batch, for the largest that stays within a limit.

A size's *load* is the share of the limit that it takes, so it fits if that is at most 1. Loads need
not grow with the size: a batch of 7 may be padded or planned worse than one of 8.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

MAX_SIZE = 1 << 24
ALL_SIZES = range(1, MAX_SIZE + 1)
_MOST_GROWTH, _LEAST_GROWTH = 16, 2
_LONG_SHOTS = 3
"""How many sizes are tried past the first that fails."""
_INTERPOLATIONS = 5
"""After this many tries, every other one halves the gap, as loads may rise in steps."""


def estimate(known: Mapping[int, float], size: int) -> float:
    """Returns a figure at `size`, on straight lines through its values at two or more others.

    Past the last, the line goes through the one nearest to half of it, and before the first
    through the one nearest to twice it. Neighbours would give a slope that is mostly noise.
    """
    sizes = sorted(known)
    if size > sizes[-1]:
        low, high = min(sizes[:-1], key=lambda x: abs(2 * x - sizes[-1])), sizes[-1]
    elif size < sizes[0]:
        low, high = sizes[0], min(sizes[1:], key=lambda x: abs(x - 2 * sizes[0]))
    else:
        at = max(bisect_left(sizes, size), 1)
        low, high = sizes[at - 1 : at + 1]
    slope = (known[high] - known[low]) / (high - low)
    if size < low:
        return max(known[low] - max(slope, 0) * (low - size), known[low] * size / low)
    return known[high] + (max(slope, 0) if size > high else slope) * (size - high)


def last_within(load: Callable[[int], float], sizes: Sequence[int]) -> int | None:
    """Returns the size after which an estimated `load` passes 1, or None if it starts above."""
    at = bisect_left(sizes, True, key=lambda size: load(size) > 1)
    return sizes[at - 1] if at else None


def between(sizes: Sequence[int], low: float, high: float) -> Sequence[int]:
    """Returns those of the sorted `sizes` that are above `low` and below `high`."""
    return sizes[bisect_left(sizes, low + 1) : bisect_left(sizes, high)]


def next_size(
    loads: Mapping[int, float], load: Callable[[int], float], sizes: Sequence[int], doubt: float
) -> int | None:
    """Returns what to try next, given the `loads` so far and an estimate of any other's `load`.

    That is the size at which the load should reach 1. Once one that fits has a neighbour that does
    not, it is a few sizes past that, while their loads are within `doubt` of fitting. So after 40
    fits and 41 just fails, come 42, 44 and 48.
    """
    fitting = max((size for size, found in loads.items() if found <= 1), default=0)
    failed = sorted(size for size in loads if size > fitting)
    if not failed:
        growth = min(max(3 / max(loads.get(fitting, 1), 1e-9), _LEAST_GROWTH), _MOST_GROWTH)
        gap = between(sizes, fitting, fitting * growth + 1) or between(sizes, fitting, math.inf)[:1]
    else:
        gap = between(sizes, fitting, failed[0])
    if gap:
        is_slow = len(loads) > _INTERPOLATIONS and len(loads) % 2
        if failed and (is_slow or math.isinf(loads[failed[0]])):
            return gap[len(gap) // 2]
        guess = last_within(load, gap) or gap[0]
        return max([guess, *gap[: fitting // 4][-1:]]) if is_slow else guess
    if failed:
        for last, size in pairwise([failed[0], *_past(failed[0], sizes)]):
            if size not in loads:
                return size if loads[last] <= 1 + doubt else None
    return None


def _past(failed: int, sizes: Sequence[int]) -> list[int]:
    """Returns the next sizes after `failed` that are ever rounder, as those divide best."""
    found: list[int] = []
    for power in range(1, _LONG_SHOTS + 1):
        last, step = max([failed, *found]), 2**power if failed > 8 else 1
        found += between(sizes, (last // step + 1) * step - 1, math.inf)[:1]
    return found


def largest_fitting(load_of: Callable[[int], float]) -> int | None:
    """Returns the largest size that is found to fit, or None. `load_of` tries one."""
    loads = {1: load_of(1)}

    def load(size: int) -> float:
        known = {size: found for size, found in loads.items() if math.isfinite(found)}
        return estimate(known, size) if len(known) > 1 else size / 2

    while size := next_size(loads, load, ALL_SIZES, doubt=0.5):
        loads[size] = load_of(size)
    return max((size for size, found in loads.items() if found <= 1), default=None)
