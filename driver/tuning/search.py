"""Runs a search: compiles what the planner proposes, until it ends or time is up."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal, NamedTuple, TypeAlias

from ...errors import CompileWarning, Error, OutOfMemoryError, UnsupportedError
from ...report import tuning
from ...report.tuning import Row
from ...utils.collector import collector_paused
from ...utils.cores import usable_cores
from .planner import Planner
from .request import Request
from .space import Outcome, Point
from .subject import Keywords
from .workers import Workers, can_fork

Stop: TypeAlias = Literal["time_budget", "interrupt"]
_LONGEST_WAIT = 10**6
"""The most seconds that a system's timeout is sure to hold."""


@dataclass(frozen=True)
class Trial:
    """A program that a search compiled."""

    settings: dict[str, Any]
    """What the search chose, such as the batch."""
    options: dict[str, Any] = field(repr=False)
    """All the keywords with which `ipuc.compile` or `ipuc.Generator` makes this program."""
    report: dict[str, Any] = field(repr=False)

    @property
    def row(self) -> Row:
        return tuning.row(self.settings, self.report)

    def __repr__(self) -> str:
        return f"Trial({tuning.describe(self.row)})"


class Trials(list[Trial]):
    """The trials that meet the limits, with the best first."""

    def __init__(
        self, best: Iterable[Trial] = (), tried: Sequence[Trial] = (), stopped: Stop | None = None
    ) -> None:
        super().__init__(best)
        self.tried = list(tried)
        """All that were compiled, in order, whether or not they meet the limits."""
        self.stopped: Stop | None = stopped
        """What ended the search early, if anything."""

    @property
    def front(self) -> list[Trial]:
        """Those that no other matches in all of rate, latency, IPUs and verdict."""
        return [self[number] for number in tuning.front([trial.row for trial in self])]


class _Compiled(NamedTuple):
    report: dict[str, Any]
    settled: Keywords
    warnings: list[str]


class Search:
    def __init__(self, request: Request, show: Callable[[str], None]) -> None:
        self._request, self._show = request, show
        self._planner = Planner(request.space)
        self._trials: dict[Point, Trial] = {}
        self._warnings: dict[Point, list[str]] = {}
        self._errors: list[Error] = []

    def run(self, deadline: float) -> Trials:
        """Searches until `deadline`, a time of `time.monotonic`. It raises if nothing will do."""
        stopped: Stop | None = None
        with closing(Workers(self._compile, usable_cores() if can_fork() else 0)) as workers:
            try:
                stopped = self._work(workers, deadline)
            except KeyboardInterrupt:
                stopped = "interrupt"
            for point, result in workers.finished():
                self._record(point, result)
        if not (ranked := [point for point in self._planner.ranked() if point in self._trials]):
            raise self._failure(stopped)
        self._warn(ranked[0])
        return Trials(map(self._trials.__getitem__, ranked), [*self._trials.values()], stopped)

    def _work(self, workers: Workers[Point, _Compiled | Error], deadline: float) -> Stop | None:
        while True:
            while workers.has_room and (point := self._planner.propose()):
                workers.submit(point)
            if not workers.is_busy:
                return None
            left = min(deadline - time.monotonic(), _LONGEST_WAIT)
            if left <= 0 or (done := workers.collect(left)) is None:
                return "time_budget"
            self._record(*done)

    @collector_paused()
    def _compile(self, point: Point) -> _Compiled | Error:
        with warnings.catch_warnings(record=True, action="ignore") as caught:
            warnings.simplefilter("always", CompileWarning)
            try:
                report, settled = self._request.subject.report(self._request.keywords(point))
            except Error as error:
                return error.with_traceback(None)
        if report["time"]["samples_per_second_with_transfers"] is None:
            return UnsupportedError("the chip does no work, so there is no rate to tune")
        return _Compiled(report, settled, [str(each.message) for each in caught or ()])

    def _record(self, point: Point, result: _Compiled | Error) -> None:
        settings = self._request.settings(point)
        if isinstance(result, Error):
            self._errors.append(result)
            self._planner.record(point, None)
            if not self._trials:  # It may be the error that the search ends with.
                return
            reason = str(result).partition("\n")[0]
            line = f"{tuning.settings_text(settings)}: refused: {reason}"
        else:
            options = self._request.keywords(point) | result.settled
            trial = self._trials[point] = Trial(settings | result.settled, options, result.report)
            self._warnings[point] = result.warnings
            self._planner.record(point, _outcome(trial))
            line = tuning.describe(trial.row, self._request.space.max_latency)
        self._show(f"{len(self._planner.outcomes):3}  {line}")

    def _warn(self, best: Point) -> None:
        """Repeats the warnings of the best, and of the first with its batch, which it may reuse."""
        alike = (p for p in self._trials if (p.batch, p.line[0]) == (best.batch, best.line[0]))
        for message in dict.fromkeys([*self._warnings[next(alike)], *self._warnings[best]]):
            warnings.warn(message, CompileWarning, stacklevel=4)

    def _failure(self, stopped: Stop | None) -> BaseException:
        if (point := self._planner.nearest()) is None:
            if stopped == "interrupt":
                return KeyboardInterrupt()
            if self._errors:
                return self._errors[0]
            return Error("the time budget ran out before any program was compiled")
        nearest, space = self._trials[point], self._request.space
        message = tuning.explain_failure(nearest.row, space.max_ipus, space.max_latency, stopped)
        overflows = nearest.row.verdict == "overflows"
        return OutOfMemoryError(message, nearest.report) if overflows else Error(message)


def _outcome(trial: Trial) -> Outcome:
    row, report = trial.row, trial.report
    target, memory = report["target"], report["memory"]
    cautious = memory["cautious_tile_bytes"] / target["tile_bytes"]
    # A generator's step reports its own bytes, and its verdict is that of its fullest entry point.
    cautious += max(row.fullness - memory["peak_tile_bytes"] / target["tile_bytes"], 0)
    least_tight = math.nextafter(1, 2)
    turns = [each["cycles"] / target["clock_hz"] for each in report["pipeline"]]
    peaks = [each["peak_tile_bytes"] for each in report["ipus"]["each"]]
    all_bytes = target["tile_bytes"] * target["tiles"] * len(peaks)
    samples = (report.get("generation") or report["time"])["batch"]
    samples *= report["replicas"] if "generation" in report else 1
    return Outcome(
        fullness=row.fullness,
        cautious_fullness=min(cautious, 1) if row.verdict == "fits" else max(cautious, least_tight),
        weights=memory["always_live_bytes"] / all_bytes * max(peaks) / fmean(peaks),
        latency=row.latency,
        turn=max(turns, default=row.latency / (report["micro_batches"] or 1)),
        transfers=samples / row.rate - row.latency,
        rate=row.rate,
        ipus=row.ipus,
    )
