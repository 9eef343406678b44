"""Chooses the blocks in which attention is computed."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .attention import Attention, Term, views_to_weights
from .hidden_blocks import visible_blocks

_MAX_BANDS = 8
"""The most loops among which the blocks of queries are shared. Each has code of its own."""


class Run(NamedTuple):
    """A number of consecutive blocks of one size along the queries or the keys."""

    start: int
    size: int
    blocks: int


class Band(NamedTuple):
    """A run of queries, and the keys that any of them sees."""

    queries: Run
    keys: tuple[Run, ...]


def plan_chunks(attention: Attention, block_elements: int) -> list[Band]:
    """Returns bands that cover the queries in order, in blocks of about `block_elements` scores."""
    queries, keys = attention.lengths
    area = max(block_elements // attention.heads, 1)
    if views_to_weights(attention) is None:
        runs = plan_rows(attention, attention.weights, block_elements)
        return [Band(run, (Run(0, keys, 1),)) for run in runs]
    height = min(_size(max(math.isqrt(area), area // keys)), queries)
    width = _size(area // height)
    visible = visible_blocks(attention, range(0, queries, height), range(0, keys, width))

    def seen_by(first: int, count: int) -> tuple[int, int]:
        # Rows that see nothing still take one block, which gives them their NaN or zeros.
        seen = np.flatnonzero(visible[first : first + count].any(axis=0)).tolist() or [0]
        return seen[0] * width, min((seen[-1] + 1) * width, keys)

    step = math.ceil(len(visible) / _MAX_BANDS)
    bands: list[Band] = []
    for seen, group in itertools.groupby(range(0, len(visible), step), lambda n: seen_by(n, step)):
        firsts = list(group)
        runs = _runs(firsts[0] * height, min((firsts[-1] + step) * height, queries), height)
        bands += [Band(run, _runs(*seen, width)) for run in runs]
    return bands


def plan_rows(attention: Attention, term: Term, block_elements: int) -> tuple[Run, ...]:
    """Returns runs that cover the queries of `term`, in blocks of whole rows."""
    queries, keys = attention.lengths
    return _runs(0, queries, _size(block_elements // math.prod(term.shape(1, keys))))


def _size(limit: int) -> int:
    """The largest power of two up to `limit`, or 1."""
    return 1 << (max(limit, 1).bit_length() - 1)


def _runs(start: int, stop: int, size: int) -> tuple[Run, ...]:
    """A range as blocks of `size`, and then a shorter one for the rest."""
    count, rest = divmod(stop - start, size)
    runs = Run(start, size, count), Run(stop - rest, rest, 1)
    return tuple(run for run in runs if run.size and run.blocks)
