"""The cycles of a pipeline, whose IPUs work at once."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

Stages: TypeAlias = Mapping[tuple[int, int | None], int]
"""The cycles in one turn of each IPU and stage. The stage None runs in every turn."""


class Turns(NamedTuple):
    """Consecutive turns of a pipeline, in which the same stages work."""

    first: int
    length: int
    busy: list[int]
    """The cycles of each IPU in one of them."""


def turns_of(stages: Stages, micro_batches: int, turns: int) -> list[Turns]:
    """Returns the turns of a pipeline as it fills, runs and flushes."""
    starts = {stage for _, stage in stages if stage is not None}
    edges = np.array(sorted({0, turns, *starts, *(stage + micro_batches for stage in starts)}))
    first, busy = edges[:-1], np.zeros((1 + max(ipu for ipu, _ in stages), len(edges) - 1), int)
    for (ipu, stage), cycles in stages.items():
        is_due = stage is None or (stage <= first) & (first < stage + micro_batches)
        busy[ipu] += cycles * is_due
    return list(map(Turns, first.tolist(), np.diff(edges).tolist(), busy.T.tolist()))
