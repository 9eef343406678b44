"""Guesses the figures of settings from those of others. A guess decides only what is compiled."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from ...analysis.verdict import MARGIN
from .sizes import estimate
from .space import Line, Outcome, Point, Space


class Costs(NamedTuple):
    """The figures of a line at one batch, in a form that holds for any micro-batches."""

    fullness: float
    cautious_fullness: float
    weights: float
    turn: float
    once: float
    """The seconds of a run beside its turns, such as the optimizer's."""
    transfers: float
    """The seconds for each micro-batch."""
    samples: float
    """What the report counts for each micro-batch of a replica."""


Forecast: TypeAlias = Callable[[int], Costs]
"""The costs of a line at any batch."""
_SOURCES = 3
"""How many of the nearest lines a forecast chooses from."""


def costs_of(space: Space, point: Point, outcome: Outcome) -> Costs:
    count = point.micro_batches or 1
    once = outcome.latency - (count + space.stages(point.line) - 1) * outcome.turn
    memory = outcome.fullness, outcome.cautious_fullness, outcome.weights
    samples = outcome.rate * (outcome.latency + outcome.transfers) / count / point.line.replicas
    return Costs(*memory, outcome.turn, once, outcome.transfers / count, samples)


class Forecaster:
    """Makes the forecast for any line, from the costs that are `known` by line and batch."""

    def __init__(self, space: Space, known: Mapping[Line, Mapping[int, Costs]]) -> None:
        self._space, self._known, self._tried = space, known, dict[Line, Forecast]()
        longer = [line for line, costs in known.items() if len(costs) > 1]
        for line, costs in known.items():
            example = min(longer, key=lambda other: _distance(other, line), default=line)
            self._tried[line] = cache(_along(costs, known[example]))

    def of(self, line: Line) -> Forecast:
        """Follows the line's own batches, or else the nearest line that was tried near the batch.

        Below a line's own batches, the others of its layout may be nearer. A smaller batch that was
        tried on those also bounds the memory from below.
        """
        known, distances = self._known, {x: _distance(x, line) for x in self._known}
        nearest = [line] if line in known else sorted(known, key=distances.__getitem__)[:_SOURCES]
        kin = [x for x in known if x.layout == line.layout and x != line]
        hopes = {x: _across(self._space, self._tried[x], x, line) for x in (*nearest, *kin)}
        bounds = [(batch, hopes[x](batch)) for x in kin for batch in known[x]]

        def forecast(batch: int) -> Costs:
            if costs := known.get(line, {}).get(batch):
                return costs
            sources = [line, *kin] if line in known and batch < min(known[line]) else nearest
            source = min(sources, key=lambda x: distances[x] + 3 * apart(batch, known[x]))
            costs = hopes[source](batch)
            below = [costs, *(bound for size, bound in bounds if size <= batch)]
            return costs._replace(
                fullness=max(x.fullness for x in below),
                cautious_fullness=max(x.cautious_fullness for x in below),
            )

        return cache(forecast)


def apart(batch: int, others: Iterable[int]) -> float:
    """Returns the logarithm of the ratio between `batch` and the nearest of the others."""
    return min((abs(math.log(batch / other)) for other in others), default=0)


def _along(known: Mapping[int, Costs], example: Mapping[int, Costs]) -> Forecast:
    """Returns the forecast for a line of which some batches are `known`.

    If that is only one, the costs grow as on the line `example`. If nothing shows how they grow,
    twice the batch is hoped to take a third more time, and no more memory.
    """
    if len(known) > 1:
        columns = [
            dict(zip(known, each, strict=True)) for each in zip(*known.values(), strict=True)
        ]
        return lambda batch: Costs(*(estimate(column, batch) for column in columns))
    [(own, costs)] = known.items()
    other = _along(example, {}) if len(example) > 1 else None

    def forecast(batch: int) -> Costs:
        memory, time = min(batch / own, 1), (batch / own) ** 0.4
        if other is not None:
            here, there = other(own), other(batch)
            memory = _ratio(there.fullness - there.weights, here.fullness - here.weights)
            time = _ratio(there.turn, here.turn)
        per_batch = {"transfers": costs.transfers * time, "samples": costs.samples * batch / own}
        return _scaled(costs, 1, memory, time)._replace(**per_batch)

    return forecast


def _ratio(new: float, old: float) -> float:
    return new / old if min(new, old) > 0 else 1


def _scaled(costs: Costs, weights: float, others: float, time: float) -> Costs:
    """Returns the costs with the weights, the other variables and the turn times these factors."""
    change = costs.weights * (weights - 1) + max(costs.fullness - costs.weights, 0) * (others - 1)
    return costs._replace(
        fullness=costs.fullness + change,
        cautious_fullness=costs.cautious_fullness + change * (1 + MARGIN),
        weights=costs.weights * weights,
        turn=costs.turn * time,
    )


class _Effect(NamedTuple):
    """The best that one step of a setting is taken to do, as factors."""

    memory: float
    """For all but the weights."""
    time: float
    """Beside the even division of the work among the IPUs."""


_EFFECTS: dict[str, tuple[_Effect, _Effect]] = {
    "ipus": (_Effect(0.8, 1.05), _Effect(1.0, 0.85)),
    "tensor_parallel": (_Effect(0.8, 1.15), _Effect(1.0, 0.7)),
    "recompute": (_Effect(0.35, 1.1), _Effect(1.3, 0.8)),
    "memory_share": (_Effect(1.0, 0.97), _Effect(0.8, 1.02)),
}
"""The effect of a step up and of a step down. A step doubles a number, or turns a switch."""
_EVENER = 0.85
"""A cut into fewer stages may divide the weights this much better."""
_OTHER_VARIANT = 0.4
"""Nothing is known of another precision or chip, so it is hoped to need this much of everything."""


def _steps(source: Line, line: Line) -> dict[str, float]:
    numbers = "ipus", "tensor_parallel", "memory_share"
    steps = {x: math.log2(_ratio(getattr(line, x), getattr(source, x))) for x in numbers}
    return steps | {"recompute": bool(line.recompute) - bool(source.recompute)}


def _distance(source: Line, line: Line) -> float:
    """Returns how little one line says of another. The layout matters more than the trades."""
    steps = _steps(source, line)
    layout = abs(steps["ipus"]) + abs(steps["tensor_parallel"])
    layout += (source.is_pipelined != line.is_pipelined) + 8 * (source.variant != line.variant)
    return 4 * layout + 2 * abs(steps["recompute"]) + abs(steps["memory_share"])


def _across(space: Space, forecast: Forecast, source: Line, line: Line) -> Forecast:
    """Returns a hopeful forecast for a line that has not been tried, from that for `source`."""
    memory = time = _OTHER_VARIANT if source.variant != line.variant else 1.0
    weights = memory * source.parts / line.parts
    weights *= _EVENER if line.ipus < source.ipus else 1
    for name, steps in _steps(source, line).items():
        effect = _EFFECTS[name][steps < 0]
        memory, time = memory * effect.memory ** abs(steps), time * effect.time ** abs(steps)
    time *= _at_work(source) / _at_work(line)
    if space.trains and source.is_pipelined != line.is_pipelined:
        # A pipeline takes the optimizer out of the turn, and holds sums of gradients and stashes.
        time, weights = (time * 0.7, weights) if line.is_pipelined else (time, weights * 0.8)

    def hoped(batch: int) -> Costs:
        costs = _scaled(forecast(batch), weights, memory, time)
        if source.layout == line.layout:
            return costs
        # Each IPU holds the code of its own part of a cut.
        code = max(costs.cautious_fullness - costs.fullness * (1 + MARGIN), 0)
        cautious = costs.cautious_fullness + code * (source.ipus / line.ipus - 1)
        return costs._replace(cautious_fullness=cautious, once=max(costs.once, 0) / 2)

    return hoped


def _at_work(line: Line) -> int:
    """Returns how many IPUs of a replica work at once."""
    return line.parts if line.is_pipelined else line.tensor_parallel
