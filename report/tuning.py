"""The figures of a search's trials, and their text for a terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .plain import plain
from .tables import FITS, aligned
from .text import VERDICTS, Report, duration, rate

STOPS = {"time_budget": "the time budget ran out", "interrupt": "it was interrupted"}


class Row(NamedTuple):
    """What a search compares of a program. The rate counts the transfers."""

    settings: Mapping[str, Any]
    verdict: str
    fullness: float
    ipus: int
    latency: float
    rate: float
    unit: str


def row(settings: Mapping[str, Any], report: Report) -> Row:
    if memory := report.get("generation"):
        speed = memory["seconds_per_token"], memory["tokens_per_second_with_transfers"], "tokens/s"
    else:
        memory, time = report["memory"], report["time"]
        speed = time["latency_seconds"], time["samples_per_second_with_transfers"], "samples/s"
    ipus = len(report["ipus"]["each"]) * report["tensor_parallel"] * report["replicas"]
    fullness = memory["peak_tile_bytes"] / report["target"]["tile_bytes"]
    return Row(settings, memory["verdict"], fullness, ipus, *speed)


def front(rows: Sequence[Row]) -> list[int]:
    """Returns the numbers of the rows that no other is as good as in all ways, by IPUs and rate."""
    costs = [(x.ipus, -x.rate, x.latency, x.verdict != "fits") for x in rows]
    kept: list[int] = []
    for number in sorted(range(len(rows)), key=costs.__getitem__):
        if not any(all(map(lambda a, b: a <= b, costs[other], costs[number])) for other in kept):
            kept.append(number)
    return sorted(kept, key=lambda number: (rows[number].ipus, rows[number].rate))


def settings_text(settings: Mapping[str, Any]) -> str:
    words = (f"{name}={getattr(value, 'name', value)}" for name, value in settings.items())
    return plain(" ".join(words)) or "the given options"


def ipus_text(count: int) -> str:
    return f"{count:,} IPU{'s' * (count != 1)}"


def figures_text(row: Row, max_latency: float = math.inf) -> str:
    fit = f"{VERDICTS[row.verdict]} ({row.fullness:.0%} full) on {ipus_text(row.ipus)}"
    if row.verdict == "overflows":
        return fit
    late = " (too slow)" if row.latency > max_latency else ""
    return f"{rate(row.rate)} {row.unit}, {duration(row.latency)}{late}, {fit}"


def describe(row: Row, max_latency: float = math.inf) -> str:
    """Returns a line on one trial."""
    return f"{settings_text(row.settings)}: {figures_text(row, max_latency)}"


def limits_text(max_ipus: int, max_latency: float) -> str:
    latency = f" and {duration(max_latency)}" if math.isfinite(max_latency) else ""
    return ipus_text(max_ipus) + latency


def explain_failure(nearest: Row, max_ipus: int, max_latency: float, stopped: str | None) -> str:
    """Returns a message on a search in which nothing met the limits."""
    early = f" before {STOPS[stopped]}" if stopped else ""
    return (
        f"the search found nothing within {limits_text(max_ipus, max_latency)}{early}. "
        f"The nearest was\n  {describe(nearest, max_latency)}"
    )


def cells(rows: Sequence[Row]) -> list[list[str]]:
    """Returns a heading, and the cells of each row. One that overflows has no speeds."""
    table = [["IPUs", "latency", rows[0].unit, "fits", "full", "settings"]]
    for x in rows:
        speeds = ["-", "-"] if x.verdict == "overflows" else [duration(x.latency), rate(x.rate)]
        fit = FITS[x.verdict], f"{x.fullness:.0%}"
        table.append([f"{x.ipus:,}", *speeds, *fit, settings_text(x.settings)])
    return table


def table(rows: Sequence[Row]) -> str:
    found = cells(rows)
    lines = aligned([each[:-1] for each in found]).split("\n")
    return "\n".join(f"{line}  {each[-1]}" for line, each in zip(lines, found, strict=True))
