"""Keeps many small tensors from piling up on the same few tiles."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.vertex import Layout
from ...target import Target
from ...target.dtypes import Array

_TOLERATED_SHARE = 0.1
"""Of a tile. Up to this excess, the exchange that a move costs is not worth it."""


class Crowding:
    def __init__(self, target: Target) -> None:
        self._tiles, self._tolerated = target.tiles, _TOLERATED_SHARE * target.data_bytes
        self._weights: dict[int, Array] = defaultdict(partial(np.zeros, target.tiles, np.int64))
        self._readers = Counter[SSAValue]()
        self._next_tile = 0

    def _can_move(self, layout: Layout) -> bool:
        return isinstance(layout.tiles, int) and 2 * layout.tile_count <= self._tiles

    def _elsewhere(self, layout: Layout) -> Layout:
        first = self._next_tile if self._next_tile + layout.tile_count <= self._tiles else 0
        self._next_tile = first + layout.tile_count
        return replace(layout, tiles=first)

    def for_weight(self, layout: Layout, ipu: int) -> Layout:
        """`layout`, or the same on other tiles if its own hold far more weights than the rest."""
        if not self._can_move(layout):
            return layout
        load = self._weights[ipu]
        if load[slice(*layout.tile_span)].max() > load.mean() + self._tolerated:
            layout = self._elsewhere(layout)
        load[slice(*layout.tile_span)] += layout.tile_bytes
        return layout

    def for_reader(self, source: SSAValue, layout: Layout) -> Layout:
        """Likewise for a result beside `source`, once many others have been made beside it."""
        self._readers[source] += 1
        crowded = (self._readers[source] - 2) * layout.tile_bytes > self._tolerated
        return self._elsewhere(layout) if crowded and self._can_move(layout) else layout
