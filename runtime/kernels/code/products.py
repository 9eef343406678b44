"""The kernel of matrix products and convolutions.

It keeps a tile of sums in registers. For each step of the depth it loads one row of a panel of
weights, and multiplies it by one element of each row of the input. A table gives each row's offset,
and another the contiguous runs of the depth, so a convolution needs no copy of its windows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from operator import add

import numpy as np

from ....target.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, DType, compute_dtype
from .builder import Builder, Operand, Pointer, Value, Variable
from .formulas import Epilogue, Partials, block
from .machine import Kernel
from .maths import widen

RUN_FIELDS = 4
"""A run has its offset in a row of the input, its offset in a panel, its length and its `End`."""
INT8: DType = np.dtype(np.int8)
_LEAST_BYTE_LANES = 4


class End(IntEnum):
    """What follows a run."""

    NOTHING = 0
    GROUP = 1
    """Half partials are rounded."""
    PART = 2
    """They are rounded too. Then the sums are added to those of earlier parts, and start anew."""


class _TileField(IntEnum):
    """The int64s in front of a tile's sums."""

    FIRST_ROW = 0
    END_OF_ROWS = 1
    COLUMN = 2
    WIDTH = 3
    SUMS = 8


def steps_at_once(weights: DType) -> int:
    """Returns how many steps of the depth lie side by side in a panel, to fill one int32."""
    return INT32.itemsize // weights.itemsize if weights.kind == "i" else 1


def input_dtype(weights: DType) -> DType:
    """Returns the type of the input that weights of this type meet."""
    return UINT8 if weights == INT8 else compute_dtype(weights)


def _multiply_add(x: Value, w: Value, total: Value) -> Value:
    if w.dtype == total.dtype:
        return x.fma(w, total) if w.dtype == FLOAT32 else x * w + total
    x, together = x.bits_as(input_dtype(w.dtype)), steps_at_once(w.dtype)
    if w.dtype == INT8 and total.lanes >= _LEAST_BYTE_LANES:
        return total.add_products(x, w)
    # For int16, LLVM finds the one instruction that x86 has for this.
    products = x.to(INT32) * w.to(INT32)
    return (
        reduce(add, (products.shuffle(range(n, w.lanes, together)) for n in range(together)))
        + total
    )


@dataclass(frozen=True)
class TileProduct(Kernel):
    """Multiplies a block of rows by a block of panels, and passes each tile to a `FinishTile`.

    The last tile and the last panel overlap their neighbours, so that none is partly filled.
    Weights of float16 or float32 meet an input of float32. Those of int8 meet uint8, and other
    integers their own type. Narrow integers go several steps of the depth at a time.
    """

    height: int
    vectors: int
    lanes: int
    weights: DType
    rounds: Partials | None

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def sums(self) -> DType:
        """The type of the sums."""
        return FLOAT32 if self.weights.kind == "f" else INT32

    def emit(self, b: Builder) -> None:
        task = b.pointer("tasks") + b.task * 3
        group, tiles, panels = task[0], block(b, "tiles", task[1]), block(b, "panels", task[2])
        x, offsets = b.pointer("x", input_dtype(self.weights)), b.pointer("x.0")
        rows, message = (
            b.integer("rows"),
            b.array(INT64, _TileField.SUMS + self.height * self.width),
        )
        sums = replace(message + _TileField.SUMS, dtype=self.sums)
        for panel in b.range(*panels):
            offset = b.pointer("w.0") + (group * b.integer("panels") + panel)
            weights = b.pointer("w", self.weights) + offset[0]
            column = (panel * self.width).at_most(b.integer("last_panel"))
            # Each tile fetches its share of the next panel, which is likely to be in memory.
            ahead = Variable(b.integer("w") + offset[1] * self.weights.itemsize)
            for tile in b.range(*tiles):
                row = group * rows + (tile * self.height).at_most(rows - self.height)
                inputs = [x + offsets[row + i] for i in range(self.height)]
                self._sum(b, inputs, weights, ahead, sums, self.rounds and Partials.ROUNDED)
                place = row, row + self.height, column, b.constant(self.width)
                for field, value in zip(_TileField, place, strict=False):
                    message.store(field, value)
                b.call_second(message)
                if self.rounds is Partials.WATCHED:
                    # An overflow lasts to the end, so only such a tile is summed again, to count.
                    starts = range(0, self.height * self.width, self.lanes)
                    total = reduce(add, (sums.load(n, self.lanes) for n in starts))
                    with b.when((~(total * 0).equals(0)).any()):
                        self._sum(b, inputs, weights, ahead, sums, self.rounds)

    def _sum(
        self,
        b: Builder,
        inputs: list[Pointer],
        weights: Pointer,
        ahead: Variable,
        tile: Pointer,
        rounds: Partials | None,
    ) -> None:
        """Stores the sums in `tile`, row by row."""
        lanes, zero = self.lanes, b.constant(0, self.sums, self.lanes)
        sums = [Variable(zero) for _ in range(self.height * self.vectors)]
        is_later_part = Variable(b.constant(False, BOOL))
        runs, pair = b.pointer("runs"), steps_at_once(self.weights)
        step, pace = b.integer("w.step") * pair, b.integer("prefetch") * pair
        for run in b.range(0, b.integer("runs.size"), RUN_FIELDS):
            start, place, length, end = (runs[run + field] for field in range(RUN_FIELDS))
            position = Variable(place)
            for k in b.range(start, start + length, pair):
                w = weights + position.value
                row = [widen(w.load(v * lanes * pair, lanes * pair)) for v in range(self.vectors)]
                for i, x in enumerate(inputs):
                    factor = x.load(k, pair).bits_as(self.sums).splat(lanes)
                    for total, vector in zip(sums[i * self.vectors :], row, strict=False):
                        total.value = _multiply_add(factor, vector, total.value)
                b.pointer(ahead.value, UINT8).prefetch()
                position.value += step
                ahead.value += pace
            if rounds:
                with b.when(end >= End.GROUP):
                    for total in sums:
                        total.value = rounds.round(total.value)
            with b.when(end >= End.PART):
                with b.when(is_later_part.value):
                    for n, total in enumerate(sums):
                        total.value += tile.load(n * lanes, lanes)
                for n, total in enumerate(sums):
                    tile.store(n * lanes, total.value)
                    total.value = zero
                is_later_part.value = True


@dataclass(frozen=True)
class FinishTile(Kernel):
    """Applies an epilogue to a tile of sums, whose address it has in place of a task's number.

    It is a kernel of its own, so that the shapes of tiles and the epilogues need not be compiled in
    every combination.
    """

    lanes: int
    dtype: DType
    epilogue: Epilogue
    vectors: int | None
    """How many a row of the tile has, if the loop over them is unrolled."""

    def emit(self, b: Builder) -> None:
        tile, output, lanes = b.pointer(b.task), self.epilogue.start(b), self.lanes
        first, stop, column, width = (tile[field] for field in range(_TileField.WIDTH + 1))
        sums = replace(tile + _TileField.SUMS, dtype=self.dtype)
        last = b.integer("columns") - lanes

        def places(offsets: Iterable[Operand]) -> Iterator[tuple[Operand, Value]]:
            return ((offset, (column + offset).at_most(last)) for offset in offsets)

        unrolled = list(places(range(0, (self.vectors or 0) * lanes, lanes)))
        for row in b.range(first, stop):
            output_row, own = output.at(row), sums + (row - first) * width
            for offset, place in unrolled or places(b.range(0, width, lanes)):
                output_row.store(place, lanes, own.load(offset, lanes))
