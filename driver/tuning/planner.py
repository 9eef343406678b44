"""Decides which settings to compile next, from the figures of those that have been compiled."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from .forecast import Costs, Forecast, Forecaster, apart, costs_of
from .sizes import between, last_within, next_size
from .space import Line, Outcome, Point, Space

GOALS = "cautious_fullness", "fullness"
"""The figures that must be at most 1 for the verdict `fits`, and for one of at least `tight`."""
_WORTH_THE_RISK = 2
"""A tight program ranks above those that fit if it is over this many times as quick."""
_LEAST_GAIN = 0.01
"""A compilation must promise this much more than the best rate so far."""
_ROUGHNESS = 0.04
"""How far a batch's rate or load may lie from the line through those of its neighbours."""
_NEAR = 0.1
"""Batches that differ by less than this share are taken to be less rough, in proportion."""
_ROOMY = 0.9
"""A step that recomputes and is less full than this may fit if it recomputes less."""
_PLATEAU = 3
"""Once this many batches of a line are about as quick as the best, none is hoped to stand out."""


class _Candidate(NamedTuple):
    urgency: tuple[float, ...]
    """The rate, or until something meets the limits, how lean the point is."""
    rate: float
    """The best that is hoped for."""
    point: Point
    goal: str


class Planner:
    """A best-first search for the quickest program that fits, and for the quickest that is tight.

    Each untried point gets a hopeful forecast from the nearest that were tried. The one with the
    highest rate is next, until none should beat the best. Say that batches of 1 and 4 take 0.5
    and 1.1 ms, and the limit is 2 ms. Then 8 is next. If that overflows, 6 may follow, or 8 with a
    smaller memory share.
    """

    def __init__(self, space: Space) -> None:
        self._space, self._lines = space, list(space.lines())
        self._counts = sorted(filter(None, space.micro_batches))
        self.outcomes: dict[Point, Outcome | None] = {}
        """What each point gave, in order. None stands for settings that the compiler refused."""
        self._waiting: dict[Point, _Candidate | None] = {}

    def propose(self) -> Point | None:
        """Returns a point to compile, or None if there is none until more have been recorded."""
        tried, chosen = self.outcomes.keys() | self._waiting.keys(), None
        if not any(self.outcomes.values()):
            points = self._first_points()
        elif chosen := max(self._candidates(), key=lambda each: each.urgency, default=None):
            points = [chosen.point]
        else:
            points = () if any(self._waiting.values()) else self._last_points()
        if point := next((point for point in points if point not in tried), None):
            self._waiting[point] = chosen
        return point

    def record(self, point: Point, outcome: Outcome | None) -> None:
        self._waiting.pop(point, None)
        self.outcomes[point] = outcome

    def load(self, outcome: Outcome, goal: str = "fullness") -> float:
        """Returns the largest share that a program takes of a limit."""
        limits = outcome.latency / self._space.max_latency, getattr(outcome, goal)
        return max(limits) if outcome.ipus <= self._space.max_ipus else math.inf

    def ranked(self) -> list[Point]:
        """Returns the points that meet the limits, the best first.

        Tight ones follow those that fit, but for any that are far quicker than all of those.
        """
        met = {point: x for point, x in self.outcomes.items() if x and self.load(x) <= 1}
        far = _WORTH_THE_RISK * self._best("cautious_fullness")

        def key(point: Point) -> tuple[float, ...]:
            x = met[point]
            return x.cautious_fullness > 1 and x.rate <= far, -x.rate, x.ipus, x.latency

        return sorted(met, key=key)

    def _best(self, goal: str) -> float:
        rates = (x.rate for x in self.outcomes.values() if x and self.load(x, goal) <= 1)
        return max(rates, default=0)

    def nearest(self) -> Point | None:
        """Returns the point that is the least over its worst limit, of those that fit if any do."""
        keys = {p: (x.fullness > 1, self.load(x)) for p, x in self.outcomes.items() if x}
        return min(keys, key=keys.__getitem__, default=None)

    def _first_points(self) -> list[Point]:
        """Returns the least and the most cut of the layouts, or more if those are refused."""
        first, sizes = self._lines[0], self._space.batch
        plain = [x for x in self._lines if x[-2:] == first[-2:]]
        plain = [x for x in plain if x.tensor_parallel == first.tensor_parallel]
        ends = {min(x.ipus for x in plain), max(x.ipus for x in plain)}
        lines = sorted((x for x in plain if x.ipus in ends), key=lambda x: not x.is_pipelined)
        lines.sort(key=lambda x: (x.variant, x.is_pipelined != (x.ipus > 1 or self._space.trains)))
        count = (self._counts or [0])[-1 if math.isinf(self._space.max_latency) else 0]
        points = [Point(x, sizes[0], count if x.is_pipelined else None) for x in lines]
        if len(ends) == 1 and not self.outcomes:
            points[1:1] = (points[0]._replace(batch=x) for x in between(sizes, sizes[0], 5)[-1:])
        return points if len(self._waiting) < 2 else []

    def _last_points(self) -> Iterator[Point]:
        """Yields what completes the search: kin of the best, or the nearest to the limits."""
        if not (ranked := self.ranked()):
            yield from [] if self._waiting else self._leanest()
            return
        met = {point: x for point in ranked if (x := self.outcomes[point])}
        quickest = max(met, key=lambda point: met[point].rate)
        may_keep_more = quickest.line.recompute and met[quickest].fullness < _ROOMY
        if may_keep_more and self._space.may_leave_recompute:
            yield quickest._replace(line=quickest.line._replace(recompute=None))
        replicas = (best := ranked[0]).line.replicas
        while replicas := self._space.replicas_within(replicas // 2):  # for the front
            yield best._replace(line=best.line._replace(replicas=replicas))

    def _leanest(self) -> list[Point]:
        batch, count = self._space.batch[0], self._counts[0] if self._counts else None
        tried = self.outcomes.keys()
        loads = {
            point: self._load(line, forecast(batch), "fullness")
            for line, forecast, _ in self._forecasts()
            if (point := Point(line, batch, count if line.is_pipelined else None)) not in tried
        }
        least = min(map(self.load, filter(None, self.outcomes.values())))
        hopeful = (point for point, load in loads.items() if load < least * (1 - _ROUGHNESS))
        return sorted(hopeful, key=loads.__getitem__)

    def _forecasts(self) -> Iterator[tuple[Line, Forecast, Mapping[int, Costs]]]:
        """Yields each line that may compile, with its forecast and the costs that are known."""
        known = dict[Line, dict[int, Costs]]()
        for point, outcome in self.outcomes.items():
            if outcome and point.line in self._lines:
                costs = costs_of(self._space, point, outcome)
                known.setdefault(point.line, {})[point.batch] = costs
        refused = {point.line.layout for point, x in self.outcomes.items() if x is None}
        refused -= {line.layout for line in known}
        forecaster = Forecaster(self._space, known)
        usual = self._space.memory_share[0]
        for line in (line for line in self._lines if line.layout not in refused):
            # A larger share gains little, so it only refines a line that has been tried.
            if line.memory_share <= usual or line._replace(memory_share=usual) in known:
                yield line, forecaster.of(line), known.get(line, {})

    def _candidates(self) -> Iterator[_Candidate]:
        """Yields the points that promise more than the best so far, and than those under way."""
        under_way = [x for x in self._waiting.values() if x]
        fitting, best = (
            max([self._best(goal), *(x.rate for x in under_way if x.goal in GOALS[:number])])
            for number, goal in enumerate(GOALS, 1)
        )
        bars = dict(zip(GOALS, (max(fitting, best / _WORTH_THE_RISK), best), strict=True))
        bars = {goal: rate * (1 + _LEAST_GAIN) for goal, rate in bars.items()}
        # What the model refuses in one layout that takes other batches, it refuses in all.
        working = {point.line.layout for point, x in self.outcomes.items() if x}
        refused = {p.batch for p, x in self.outcomes.items() if not x and p.line.layout in working}
        tried = self.outcomes.keys() | self._waiting.keys()
        is_met = self._best("fullness") > 0
        goals = GOALS if is_met else GOALS[-1:]
        for (line, forecast, known), goal in product(self._forecasts(), goals):
            # What is under way in a layout is awaited, unless this line can do without it.
            busy = [x for p, x in self._waiting.items() if p.line.layout == line.layout]
            is_own = any(x and (x.point.line, x.goal) == (line, goal) for x in busy)
            if is_own or (busy and not (known and is_met)):
                continue
            rates = (self._pipelined(line, costs)[1] for costs in known.values())
            level = sum(abs(rate - bars[goal]) < _ROUGHNESS * rate for rate in rates)
            luck = _ROUGHNESS if level < _PLATEAU else 0
            for batch in self._batches(line, forecast, known, refused, goal):
                count, rate = self._pipelined(line, costs := forecast(batch))
                rate *= 1 + luck * min(apart(batch, known) / _NEAR, 1)
                if (point := Point(line, batch, count)) in tried:
                    continue
                if is_met and rate > bars[goal]:
                    yield _Candidate((rate,), rate, point, goal)
                elif not is_met and (load := self._load(line, costs, goal)) <= 1:
                    yield _Candidate((-batch, -load), rate, point, goal)

    def _batches(
        self,
        line: Line,
        forecast: Forecast,
        known: Mapping[int, Costs],
        refused: set[int],
        goal: str,
    ) -> list[int]:
        """Returns the batches of a line that may meet the limits and are worth a forecast."""

        def load(batch: int) -> float:
            return self._load(line, forecast(batch), goal)

        sizes = self._space.batch
        if known:
            loads = dict.fromkeys(refused, math.inf) | {batch: load(batch) for batch in known}
            size, edge = next_size(loads, load, sizes, _ROUGHNESS), list[int]()
            if size is not None:
                # Past a batch that overflows, only the time is smooth enough to go by.
                is_past = any(batch < size and load(batch) > 1 for batch in known)
                costs = forecast(size)._replace(**{goal: 0} if is_past else {})
                edge = [size] if self._load(line, costs, goal) <= 1 + 2 * _ROUGHNESS else []
            top = max([*edge, *(x for x in known if load(x) <= 1)], default=0)
        else:
            held = (point.batch for point, x in self.outcomes.items() if x and x.fullness <= 1)
            reach = 3 * max(held, default=sizes[0])
            top = last_within(load, between(sizes, 0, min([reach + 1, *refused]))) or 0
            edge = [top] if top else []
        return [*edge, *(x for x in _round_sizes(sizes, top) if x not in refused and load(x) <= 1)]

    def _load(self, line: Line, costs: Costs, goal: str) -> float:
        """Returns the load with the fewest micro-batches."""
        latency = self._latency(line, costs)(self._counts[0] if line.is_pipelined else 1)
        return max(getattr(costs, goal), latency / self._space.max_latency)

    def _latency(self, line: Line, costs: Costs) -> Callable[[int], float]:
        return lambda count: (count + self._space.stages(line) - 1) * costs.turn + costs.once

    def _pipelined(self, line: Line, costs: Costs) -> tuple[int | None, float]:
        """Returns the most micro-batches that should meet the latency, and the rate with them."""
        latency, count = self._latency(line, costs), 1
        if line.is_pipelined:
            within = bisect_right(self._counts, self._space.max_latency, key=latency)
            count = self._counts[max(within - 1, 0)]
        seconds = latency(count) + count * costs.transfers
        rate = costs.samples * count * line.replicas / seconds if seconds > 0 else 0
        return count if line.is_pipelined else None, rate


def _round_sizes(sizes: Sequence[int], top: int) -> list[int]:
    """Returns sizes up to `top` that have few binary digits: 1 to 8, 10, 12, 14, 16, 20 and so on.

    Of a list that the user gave, it returns all.
    """
    below = between(sizes, 0, top + 1)
    if not isinstance(below, range):
        return list(below)
    rounded = {digits << shift for digits in range(1, 8) for shift in range(top.bit_length())}
    return sorted(size for size in rounded if size in below)
