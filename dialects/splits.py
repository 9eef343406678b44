"""How a tensor is divided among the slices of a tensor-parallel program."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..target.dtypes import Array, Shape
from . import views


class Split(NamedTuple):
    """Each `block` of entries along `axis` has so many `units`, of which each slice holds some.

    For three heads of 4 in a fused product for queries, keys and values, the axis has 36 entries,
    a block has 12, and there are 3 units. All slices hold equally many units. Where that does not
    come out even, the last repeat some: two slices hold the heads 0, 1 and 1, 2. A unit has one
    owner, the first slice that holds it, so that a sum can count it once.
    """

    axis: int
    block: int
    units: int

    def width(self, slices: int) -> int:
        """Returns how many entries of a block each slice holds."""
        return -(-self.units // slices) * (self.block // self.units)

    def held(self, number: int, slices: int) -> range:
        """Returns the entries of a block that a slice holds."""
        width = self.width(slices)
        return range(start := min(number * width, self.block - width), start + width)

    def owned(self, number: int, slices: int) -> range:
        """Returns the entries of a block that a slice holds, and no earlier slice does."""
        width = self.width(slices)
        return range(self.block)[number * width : (number + 1) * width]

    def part_shape(self, whole: Shape, slices: int) -> Shape:
        return self._resized(whole, whole[self.axis] // self.block * self.width(slices))

    def whole_shape(self, part: Shape, slices: int) -> Shape:
        return self._resized(part, part[self.axis] // self.width(slices) * self.block)

    def in_blocks(self, shape: Shape, width: int) -> Shape:
        """Returns `shape` with two axes in the place of `axis`: the blocks, and their `width`."""
        return self._resized(shape, shape[self.axis] // width, width)

    def _resized(self, shape: Shape, *extents: int) -> Shape:
        return (*shape[: self.axis], *extents, *shape[self.axis + 1 :])

    def views_of(self, whole: Shape, number: int, slices: int) -> views.Chain:
        """Returns the views that make a slice's part of a tensor."""
        held, is_one_block = self.held(number, slices), whole[self.axis] == self.block
        shape = whole if is_one_block else self.in_blocks(whole, self.block)
        axis = self.axis + (not is_one_block)
        starts, stops = [0] * len(shape), list(shape)
        starts[axis], stops[axis] = held.start, held.stop
        cut = views.Slice(tuple(starts), tuple(stops), (1,) * len(shape))
        chain = views.Reshape(shape), cut, views.Reshape(self.part_shape(whole, slices))
        return (cut,) if is_one_block else chain

    def joined(self, parts: Sequence[Array]) -> Array:
        """Returns the whole tensor, from the part of each slice."""
        slices, pieces = len(parts), list[Array]()
        for number, part in enumerate(parts):
            blocks = part.reshape(self.in_blocks(part.shape, self.width(slices)))
            repeats = self.width(slices) - len(self.owned(number, slices))
            pieces.append(blocks[(*[slice(None)] * (self.axis + 1), slice(repeats, None))])
        whole = self.whole_shape(parts[0].shape, slices)
        return np.concatenate(pieces, self.axis + 1).reshape(whole)
