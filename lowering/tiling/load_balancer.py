"""Keeps many small tensors from piling up on the same few tiles."""

from collections import Counter, defaultdict
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.vertex import Layout
from ...target import Target
from ...target.dtypes import Array

_TOLERATED_SHARE = 0.1
"""The excess load, as a share of a tile's memory, that is not worth an exchange to remove."""


class TileLoadBalancer:
    """Moves small weights and results to other tiles when their own are overloaded."""

    def __init__(self, target: Target) -> None:
        self._tiles, self._tolerated = target.tiles, _TOLERATED_SHARE * target.data_bytes
        self._weights: dict[int, Array] = defaultdict(partial(np.zeros, target.tiles, np.int64))
        self._readers = Counter[SSAValue]()
        self._next_tile = 0
        self._apart: dict[Layout, Layout] = {}
        self._last_apart = target.tiles

    def _can_move(self, layout: Layout) -> bool:
        return isinstance(layout.tiles, int) and 2 * layout.tile_count <= self._tiles

    def _elsewhere(self, layout: Layout) -> Layout:
        """`layout` moved to the next tiles in a round-robin order."""
        first = self._next_tile if self._next_tile + layout.tile_count <= self._tiles else 0
        self._next_tile = first + layout.tile_count
        return layout.starting_at(first)

    def apart(self, layout: Layout) -> Layout:
        """`layout` on tiles of its own, so that its vertices can share a compute set with others.

        They are taken from the last tile down, as other layouts start at the first. Equal layouts
        get the same tiles, so that their variables meet without an exchange.
        """
        if layout not in self._apart and self._can_move(layout):
            end = self._last_apart if self._last_apart >= layout.tile_count else self._tiles
            self._last_apart = end - layout.tile_count
            self._apart[layout] = layout.starting_at(self._last_apart)
        return self._apart.get(layout, layout)

    def balance_weight(self, layout: Layout, ipu: int) -> Layout:
        """A weight's layout, moved to other tiles if its own hold far more than the rest."""
        if not self._can_move(layout):
            return layout
        load = self._weights[ipu]
        if load[slice(*layout.tile_span)].max() > load.mean() + self._tolerated:
            layout = self._elsewhere(layout)
        load[slice(*layout.tile_span)] += layout.tile_bytes
        return layout

    def balance_result(self, source: SSAValue, layout: Layout) -> Layout:
        """A result's layout, moved to other tiles once too many readers of `source` share them."""
        self._readers[source] += 1
        crowded = (self._readers[source] - 2) * layout.tile_bytes > self._tolerated
        return self._elsewhere(layout) if crowded and self._can_move(layout) else layout
