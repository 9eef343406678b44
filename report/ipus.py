"""The figures of each IPU, and of the links between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..analysis.cycles import StepCost
from ..analysis.memory import MemoryUsage
from ..analysis.verdict import verdict_of
from ..dialects.module import Node
from ..dialects.replicas import SLICES
from ..dialects.vertex import CollectiveOp
from ..target.dtypes import Array
from .lanes import lanes


def ipu_figures(
    steps: Sequence[StepCost],
    usage: MemoryUsage,
    batch: int,
    cautious_bytes: Array,
    state_bytes: Counter[int],
    numbers: Mapping[tuple[Node, int], int],
) -> dict[str, Any]:
    """Returns the memory and cycles of each IPU, the bytes on each link, and the pipelined rate.

    That rate assumes that all IPUs work at once, each on another batch, at the pace of the slowest.
    """
    tiles = usage.target.tiles
    cycles, crossed = Counter[int](), Counter[tuple[int, int]]()
    collected = Counter[tuple[int, str]]()
    for step in steps:
        cycles[ipu := step.ipu(tiles)] += step.own.cycles
        if link := step.link(tiles):
            crossed[link] += step.link_bytes
        elif isinstance(step.op, CollectiveOp) and step.link_bytes:
            among = "slices" if step.op.group.data == SLICES else "replicas"
            collected[ipu, among] += step.link_bytes
    spans = lanes(steps, tiles, numbers)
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
                "lane": spans.get(number, []),
            }
            for number, sizes in enumerate(used)
        ],
        "links": [
            {"source": source, "destination": destination, "bytes": int(size)}
            for (source, destination), size in sorted(crossed.items())
        ],
        "collectives": [
            {"ipu": ipu, "among": among, "bytes": int(size)}
            for (ipu, among), size in sorted(collected.items())
        ],
        "bound_by": next((step.waiting for step in steps if step.turns), None),
        "pipelined_samples_per_second": batch * usage.target.clock_hz / slowest
        if slowest
        else None,
    }
