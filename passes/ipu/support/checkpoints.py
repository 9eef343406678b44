"""Chooses which forward values a training step keeps, and which it computes again.

The planner works on plain data. A step is known by its position, and stands for its results too.
"""

import heapq
import math
from collections.abc import Collection, Sequence, Set
from typing import NamedTuple

import numpy as np

from ....target.dtypes import Array

_SEGMENT_SHARES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)
"""The planner tries each as a limit on the recomputed bytes live at once, of all kept bytes."""
_NEGLIGIBLE = 1 / 256
"""A value below this share of the largest is always kept, as are a normalisation's statistics."""
_SLACK = 1.02
"""A plan whose peak is within this factor of the lowest is preferred if it saves cycles."""


class Step(NamedTuple):
    """One op of a training step."""

    reads: tuple[int, ...]
    """The earlier steps whose results it needs."""
    bytes: int
    cycles: float
    can_repeat: bool


class Recomputation(NamedTuple):
    """The forward steps that run a second time, and what the training step then costs."""

    repeats: dict[int, int]
    """For each such step, in order, the backward step before which it runs again.

    From the turn on, every reader of its results takes those of the second run.
    """
    peak_bytes: int
    added_cycles: float


def kept_bytes(steps: Sequence[Step], turn: int) -> int:
    """Returns the bytes that the steps from `turn` on read from the steps before it."""
    return sum(steps[n].bytes for n in {n for step in steps[turn:] for n in step.reads if n < turn})


def plan_recomputation(
    steps: Sequence[Step],
    turn: int,
    budget: int = 0,
    checkpoints: Collection[int] = (),
    stashes: float = 0,
) -> Recomputation:
    """Returns the cheapest plan found that holds at most `budget` bytes at once.

    If there is none, it is the plan with the lowest peak. The backward pass starts at step `turn`.
    No step runs more than twice, and the `checkpoints` run once. A pipeline also holds what is kept
    for its other micro-batches: so many `stashes` on average, and the more the earlier it is made.

    The planner starts by keeping every value that the backward pass reads. It then drops them one
    by one, each time the one that frees the most memory for the cycles that it costs to repeat.

        0: %a = ipu.matmul %x, %w   // kept: it is costly to repeat
        1: %b = ipu.tanh %a         // dropped: it is cheap, and as large
        ...
        9: %d = ipu.mul %dy, %b

    Here the plan's `repeats` are {1: 9}: the tanh runs again just before step 9.
    """
    planner, total = _Planner(steps, turn, checkpoints, stashes), kept_bytes(steps, turn)

    def plans_for(limit: float) -> list[Recomputation]:
        return [planner.drop_until(limit, share * total) for share in _SEGMENT_SHARES]

    plans, limit = plans_for(budget), float(budget)
    if (lowest := min(plan.peak_bytes for plan in plans)) > budget:
        limit = lowest * _SLACK
        plans += plans_for(limit)
    return min((p for p in plans if p.peak_bytes <= limit), key=lambda plan: plan.added_cycles)


class _Outcome(NamedTuple):
    """What follows from a set of dropped values."""

    plan: Recomputation
    live_bytes: Array
    segment_bytes: int
    """The most bytes of copies that are live at once."""


class _Planner:
    """Drops kept values one at a time, the one that saves the most for its cycles first."""

    def __init__(
        self, steps: Sequence[Step], turn: int, checkpoints: Collection[int], stashes: float
    ) -> None:
        self._steps = steps
        self._bytes = np.array([step.bytes for step in steps], np.float64)
        elapsed = np.cumsum([step.cycles + 1 for step in steps[:turn]])
        self._stashed = self._bytes[:turn] * 2 * stashes * (1 - elapsed / elapsed.max(initial=1))
        last_read = np.arange(len(steps))
        self._first_need: dict[int, int] = {}
        """For each forward step that the backward pass reads, the first step that does so."""
        self._last_need: dict[int, int] = {}
        for position, step in enumerate(steps):
            for source in step.reads:
                if source < turn <= position:
                    self._first_need.setdefault(source, position)
                    self._last_need[source] = position
                else:
                    last_read[source] = position
        self._last_read = last_read
        """The last reader of each step on its own side of the turn."""
        self._repeatable = {n for n in range(turn) if steps[n].can_repeat} - set(checkpoints)
        sizes = {n: steps[n].bytes for n in self._first_need if n in self._repeatable}
        least = _NEGLIGIBLE * max(sizes.values(), default=0)
        self._candidates = [n for n, size in sizes.items() if size > least]
        self._keeps_all = self._outcome(set())
        self._drops_one = {n: self._outcome({n}) for n in self._candidates}

    def drop_until(self, budget: float, segment_limit: float) -> Recomputation:
        """Drops values until the peak is within `budget`, or no further one helps."""
        dropped: set[int] = set()
        current = self._keeps_all

        def price(outcome: _Outcome) -> float:
            """Returns the added cycles per byte saved above the budget, summed over the steps."""
            before, after = (np.maximum(x.live_bytes, budget).sum() for x in (current, outcome))
            raises_peak = outcome.plan.peak_bytes > current.plan.peak_bytes
            if after >= before or raises_peak or outcome.segment_bytes > segment_limit:
                return math.inf
            return (outcome.plan.added_cycles - current.plan.added_cycles) / (before - after)

        queue = sorted((price(outcome), n) for n, outcome in self._drops_one.items())
        while queue and current.plan.peak_bytes > budget:
            expected, candidate = heapq.heappop(queue)
            outcome = self._outcome(dropped | {candidate})
            if (actual := price(outcome)) == math.inf:
                continue
            if queue and actual > 1.25 * max(expected, queue[0][0]):  # earlier drops made it dearer
                heapq.heappush(queue, (actual, candidate))
            else:
                dropped.add(candidate)
                current = outcome
        return current.plan

    def _outcome(self, dropped: Set[int]) -> _Outcome:
        """Repeats each dropped value at its first need, with whatever it needs that is not kept."""
        first, last = {n: self._first_need[n] for n in dropped}, dict(self._last_need)
        waiting = sorted(-n for n in dropped)
        while waiting:  # latest first, so that all readers of a step come before it
            position = first[number := -heapq.heappop(waiting)]
            for source in self._steps[number].reads:
                if last.get(source, 0) < position:
                    last[source] = position
                if source in first:
                    first[source] = min(first[source], position)
                elif source in self._repeatable and source not in self._first_need:
                    first[source] = position
                    heapq.heappush(waiting, -source)
        ends = self._last_read.copy()
        kept = [n for n in last if n not in first]
        ends[kept] = [last[n] for n in kept]
        # A copy that only serves to make others is gone before the backward pass goes on.
        held = [n for n in first if n in dropped or last[n] > first[n]]
        copies = self._live([first[n] for n in held], [last[n] for n in held], self._bytes[held])
        live = copies + self._live(np.arange(len(ends)), ends, self._bytes)
        live += self._stashed[kept].sum()
        cycles = sum(self._steps[n].cycles for n in first)
        plan = Recomputation(dict(sorted(first.items())), int(live.max()), cycles)
        return _Outcome(plan, live, int(copies.max()))

    def _live(self, starts: list[int] | Array, ends: list[int] | Array, sizes: Array) -> Array:
        """The bytes at each step, of values that live from `starts` to `ends`, both included."""
        made, freed = (
            np.bincount(np.asarray(x, np.intp), sizes, len(self._steps)) for x in (starts, ends)
        )
        return (made - freed).cumsum() + freed
