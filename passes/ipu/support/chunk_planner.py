"""Chooses the blocks in which attention is computed."""

import math
from typing import NamedTuple

import numpy as np

from ....analysis.graph.attention import Attention, Term, views_to_weights
from ....analysis.graph.hidden_blocks import visible_blocks
from ....target.dtypes import Array


class Run(NamedTuple):
    """A number of consecutive blocks of one size along the queries or the keys."""

    start: int
    size: int
    blocks: int


class Chunks(NamedTuple):
    """The blocks of an attention."""

    queries: tuple[Run, ...]
    keys: tuple[Run, ...]
    visible: Array
    """For each block of queries and each of keys, whether the mask may leave it any weight."""

    def visible_in(self, queries: Run, keys: Run) -> Array:
        """The part of `visible` for two of the runs."""
        row, column = queries.start // self.queries[0].size, keys.start // self.keys[0].size
        return self.visible[row : row + queries.blocks, column : column + keys.blocks]


def plan_chunks(attention: Attention, block_elements: int) -> Chunks:
    """Returns blocks of about `block_elements` scores, over all heads.

    They are as square as powers of two allow. So 1000 queries and keys, with room for 65536 scores
    of one head, are each cut into 256, 256, 256 and 232. Where the softmax needs whole rows, as
    before a dropout, only the queries are cut.
    """
    queries, keys = attention.lengths
    area = max(block_elements // attention.heads, 1)
    if views_to_weights(attention) is None:
        runs = plan_rows(attention, attention.weights, block_elements)
        return Chunks(runs, (Run(0, keys, 1),), np.ones((sum(run.blocks for run in runs), 1), bool))
    height = min(_size(max(math.isqrt(area), area // keys)), queries)
    width = _size(area // height)
    visible = visible_blocks(attention, range(0, queries, height), range(0, keys, width))
    return Chunks(_runs(queries, height), _runs(keys, width), visible)


def plan_rows(attention: Attention, term: Term, block_elements: int) -> tuple[Run, ...]:
    """Returns runs that cover the queries of `term`, in blocks of whole rows."""
    queries, keys = attention.lengths
    return _runs(queries, _size(block_elements // math.prod(term.shape(1, keys))))


def _size(limit: int) -> int:
    """The largest power of two up to `limit`, or 1."""
    return 1 << (max(limit, 1).bit_length() - 1)


def _runs(stop: int, size: int) -> tuple[Run, ...]:
    """The range up to `stop` as blocks of `size`, and then a shorter one for the rest."""
    count, rest = divmod(stop, size)
    runs = Run(0, size, count), Run(stop - rest, rest, 1)
    return tuple(run for run in runs if run.size and run.blocks)
