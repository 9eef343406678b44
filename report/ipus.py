"""The figures of each IPU, and of the links between them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..analysis.cycles import WAIT, StepCost
from ..analysis.memory import MemoryUsage
from ..analysis.verdict import verdict_of
from ..target.dtypes import Array


def ipu_figures(
    steps: Sequence[StepCost],
    usage: MemoryUsage,
    batch: int,
    cautious_bytes: Array,
    state_bytes: Counter[int],
) -> dict[str, Any]:
    """Returns the memory and cycles of each IPU, the bytes on each link, and the pipelined rate.

    That rate assumes that all IPUs work at once, each on another batch, at the pace of the slowest.
    """
    tiles = usage.target.tiles
    cycles, crossed = Counter[int](), Counter[tuple[int, int]]()
    for step in steps:
        cycles[step.ipu(tiles)] += (step.cycles + step.overlapped) * (step.kind != WAIT)
        if link := step.link(tiles):
            crossed[link] += step.link_bytes
    used = usage.tile_bytes.reshape(-1, tiles)
    cautious = cautious_bytes.reshape(-1, tiles)
    slowest = max(cycles.values(), default=0)
    return {
        "each": [
            {
                "ipu": number,
                "peak_tile_bytes": int(sizes.max()),
                "verdict": verdict_of(sizes, cautious[number], usage.target.tile_bytes),
                "state_bytes": state_bytes[number],
                "cycles": int(cycles[number]),
            }
            for number, sizes in enumerate(used)
        ],
        "links": [
            {"source": source, "destination": destination, "bytes": int(size)}
            for (source, destination), size in sorted(crossed.items())
        ],
        "pipelined_samples_per_second": batch * usage.target.clock_hz / slowest
        if slowest
        else None,
    }
