"""The cycles of a pipeline, whose IPUs work at once."""

from collections.abc import Mapping

import numpy as np


def turn_cycles(
    stages: Mapping[tuple[int, int | None], int], micro_batches: int, turns: int
) -> int:
    """Returns the cycles of all turns, each of which lasts as long as its slowest IPU.

    `stages` has the cycles in one turn of each IPU and stage. The stage None runs in every turn.
    """
    starts = {stage for _, stage in stages if stage is not None}
    edges = np.array(sorted({0, turns, *starts, *(stage + micro_batches for stage in starts)}))
    first, busy = edges[:-1], np.zeros((1 + max(ipu for ipu, _ in stages), len(edges) - 1), int)
    for (ipu, stage), cycles in stages.items():
        is_due = stage is None or (stage <= first) & (first < stage + micro_batches)
        busy[ipu] += cycles * is_due
    return int(busy.max(0) @ np.diff(edges))
