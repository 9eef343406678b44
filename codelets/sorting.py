"""Vertices that depend on the order within a row: sorts and scans."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..target import Target
from ..target.dtypes import INT32, INT64, UINT32, Array, DType, Shape, kind, widen
from .base import Codelet, Field, Signature, Site, expect, labels, register, row_signature
from .combiners import UFUNCS, Combiner

NO_POSITION = 2**31 - 1
"""The position of an element that only pads a row. It sorts last, whatever its value."""
_RESTART_OPERATIONS = 3
"""What it costs to start the workers again, in comparisons."""


def _rank_keys(values: Array) -> Array:
    """Returns int32 keys that sort as `values` do, for a type of up to 32 bits.

    Both zeros get the same key, and NaN gets the highest.
    """
    if kind(values.dtype) != "f":
        return (values ^ np.uint32(1 << 31) if values.dtype == UINT32 else values).astype(INT32)
    wide = widen(values) + np.float32(0)
    bits, top = wide.view(INT32), np.int32(2**31 - 1)
    return np.where(np.isnan(wide), top, bits ^ ((bits >> 31) & top))


def _rows_per_worker(target: Target, block: Shape, axis: int) -> int:
    """Returns how many rows along `axis` the busiest worker takes."""
    return math.ceil(math.prod(block) / max(block[axis], 1) / target.workers)


def _workers_per_row(target: Target, block: Shape, axis: int) -> int:
    """Returns how many workers can share each row along `axis`."""
    return max(target.workers * block[axis] // max(math.prod(block), 1), 1)


@register
@dataclass(frozen=True)
class Sort(Codelet):
    """Sorts each row of values and positions, by value and then position, and keeps `count`."""

    NAME = "popops::SortKV"
    TEMPLATE = ("dtype",)

    dtype: DType
    count: int
    descending: bool = False
    merges: bool = False
    """Whether each half of a row is already in order, which makes the work linear."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(shapes and shapes[0], "the values need a last axis")
        expect(0 < self.count <= shapes[0][-1], f"cannot keep {self.count} of {shapes[0][-1]}")
        outer = labels(len(shapes[0]) - 1)
        operands, results = (
            (Field(self.dtype, (*outer, last)), Field(INT32, (*outer, last))) for last in "nk"
        )
        return Signature(operands, results, extents={"k": self.count})

    def run(self, site: Site, *operands: Array) -> tuple[Array, ...]:
        order = self._order(*operands)[..., : self.count]
        return tuple(np.take_along_axis(operand, order, -1) for operand in operands)

    def _order(self, values: Array, positions: Array) -> Array:
        keys = values if values.itemsize == 8 else _rank_keys(values)
        keys, filler = ~keys if self.descending else keys, positions == NO_POSITION
        if keys.itemsize == 8:
            return np.lexsort((positions, keys, filler))
        packed = (keys.astype(INT64) << 32) | positions
        packed[filler] = np.iinfo(INT64).max
        return np.argsort(packed, kind="stable" if self.merges else None)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Returns the cycles for a worker to pass each element through a heap of `count`.

        With few rows, the workers may each take a piece of one, and then merge the pieces in pairs.
        They share a merge too: each finds by bisection where its part of the result begins.
        """
        block, length = operands[0], operands[0][-1]
        sharing = _workers_per_row(target, block, -1)
        piece = math.ceil(length / sharing)

        def merge(size: int) -> int:
            return math.ceil(size / sharing) + size.bit_length() + _RESTART_OPERATIONS

        if self.merges:
            alone, shared = length, merge(length)
        else:
            kept = min(self.count, piece)
            alone = length * self.count.bit_length()
            shared = piece * kept.bit_length() + (sharing - 1).bit_length() * merge(kept * sharing)
        operations = _rows_per_worker(target, block, -1) * min(alone, shared)
        return 200 + target.workers * operations * (16 if self.dtype.itemsize == 8 else 10)


@register
@dataclass(frozen=True)
class Cumulate(Codelet):
    """Computes the inclusive scan of each row, which a tile holds whole."""

    NAME = "popops::Cumulate"
    TEMPLATE = ("combiner", "dtype")

    combiner: Combiner
    dtype: DType
    axis: int
    """The axis along which the rows run, counted from the end."""

    def __post_init__(self) -> None:
        expect(self.combiner in UFUNCS, f"the combiner must be one of {', '.join(UFUNCS)}")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return row_signature(shapes, self.dtype, self.axis)

    def run(self, site: Site, *operands: Array) -> Array:
        x = widen(operands[0])
        scanned = UFUNCS[self.combiner].accumulate(x, self.axis, x.dtype)
        return scanned.astype(self.dtype, copy=False)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Returns the cycles for a worker to scan each row, or for several to share one.

        Each of those first totals its piece, and then scans it from the sum of the totals before.
        """
        block, length = results[0], results[0][self.axis]
        sharing = _workers_per_row(target, block, self.axis)
        each = target.workers * (6 if self.dtype.itemsize == 8 else 2)
        alone = 150 + each * _rows_per_worker(target, block, self.axis) * (8 + length)
        shared = 2 * (150 + each * (8 + math.ceil(length / sharing))) + each * sharing
        return min(alone, shared) if sharing > 1 else alone
