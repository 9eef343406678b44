"""The kernel of matrix products and convolutions.

It keeps a tile of sums in registers. For each step of the depth it loads one row of a panel of
weights, and multiplies it by one element of each row of the input. A table gives each row's offset,
and another the contiguous runs of the depth, so a convolution needs no copy of its windows.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from operator import add

import numpy as np

from ....target.dtypes import FLOAT32, INT32, UINT8, DType, compute_dtype
from .builder import Builder, Pointer, Value, Variable
from .formulas import Epilogue, Output, Partials, block
from .machine import Kernel
from .maths import widen

RUN_FIELDS = 4
"""A run has its offset in a row of the input, its offset in a panel, its length and its `End`."""
INT8: DType = np.dtype(np.int8)
_LEAST_BYTE_LANES = 4
_UNROLLED_TERMS = 4
_CHEAP = ("add", "sub", "mul", "relu", "clip", "max", "min", "cast")


class End(IntEnum):
    """What follows a run."""

    NOTHING = 0
    GROUP = 1
    """Half partials are rounded."""
    PART = 2
    """They are rounded too. Then the sums are added to those of earlier parts, and start anew."""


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
    """Multiplies a block of rows by a block of panels, in one group.

    The last tile and the last panel overlap their neighbours, so that none is partly filled.
    Weights of float16 or float32 meet an input of float32. Those of int8 meet uint8, and other
    integers their own type. Narrow integers go several steps of the depth at a time.
    """

    height: int
    vectors: int
    lanes: int
    weights: DType
    epilogue: Epilogue
    rounds: Partials | None
    has_parts: bool

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def _dtype(self) -> DType:
        """The type of the sums."""
        return FLOAT32 if self.weights.kind == "f" else INT32

    def emit(self, b: Builder) -> None:
        task = b.pointer("tasks") + b.task * 3
        group, tiles, panels = task[0], block(b, "tiles", task[1]), block(b, "panels", task[2])
        x, offsets = b.pointer("x", input_dtype(self.weights)), b.pointer("x.0")
        rows, output = b.integer("rows"), self.epilogue.start(b)
        for panel in b.range(*panels):
            offset = b.pointer("w.0") + (group * b.integer("panels") + panel)
            weights = b.pointer("w", self.weights) + offset[0]
            column = (panel * self.width).at_most(b.integer("columns") - self.width)
            # Each tile fetches its share of the next panel, which is likely to be in memory.
            ahead = Variable(b.integer("w") + offset[1] * self.weights.itemsize)
            for tile in b.range(*tiles):
                row = group * rows + (tile * self.height).at_most(rows - self.height)
                inputs = [x + offsets[row + i] for i in range(self.height)]
                sums = self._sums(b, inputs, weights, ahead, self.rounds and Partials.ROUNDED)
                total = reduce(add, sums) if self.rounds is Partials.WATCHED else None
                self._finish(b, sums, output, row, column)
                if total is not None:
                    # An overflow lasts to the end, so only such a tile is summed again, to count.
                    with b.when((~(total * 0).equals(0)).any()):
                        self._sums(b, inputs, weights, ahead, self.rounds)

    def _sums(
        self,
        b: Builder,
        inputs: list[Pointer],
        weights: Pointer,
        ahead: Variable,
        rounds: Partials | None,
    ) -> list[Value]:
        """Returns the tile's vectors, row by row."""
        lanes, zero = self.lanes, b.constant(0, self._dtype, self.lanes)
        sums = [Variable(zero) for _ in range(self.height * self.vectors)]
        parts = b.array(self._dtype, len(sums) * lanes)
        for n in range(len(sums) if self.has_parts else 0):
            parts.store(n * lanes, zero)
        runs, pair = b.pointer("runs"), steps_at_once(self.weights)
        step, pace = b.integer("w.step") * pair, b.integer("prefetch") * pair
        for run in b.range(0, b.integer("runs.size"), RUN_FIELDS):
            start, place, length, end = (runs[run + field] for field in range(RUN_FIELDS))
            position = Variable(place)
            for k in b.range(start, start + length, pair):
                w = weights + position.value
                row = [widen(w.load(v * lanes * pair, lanes * pair)) for v in range(self.vectors)]
                for i, x in enumerate(inputs):
                    factor = x.load(k, pair).bits_as(self._dtype).splat(lanes)
                    for total, vector in zip(sums[i * self.vectors :], row, strict=False):
                        total.value = _multiply_add(factor, vector, total.value)
                b.pointer(ahead.value, UINT8).prefetch()
                position.value += step
                ahead.value += pace
            if rounds:
                with b.when(end >= End.GROUP):
                    for total in sums:
                        total.value = rounds.round(total.value)
            if self.has_parts:
                with b.when(end >= End.PART):
                    for n, total in enumerate(sums):
                        parts.store(n * lanes, parts.load(n * lanes, lanes) + total.value)
                        total.value = zero
        if self.has_parts:
            return [parts.load(n * lanes, lanes) for n in range(len(sums))]
        return [total.value for total in sums]

    def _finish(
        self, b: Builder, sums: list[Value], output: Output, row: Value, column: Value
    ) -> None:
        """Applies the epilogue: in registers if it is short, and else in a loop over the stack."""
        terms, lanes = self.epilogue.formula.terms, self.lanes
        is_short = len(terms) <= _UNROLLED_TERMS and all(t.function in _CHEAP for t in terms)
        tile = b.array(self._dtype, len(sums) * lanes)
        for n, total in enumerate(sums):
            tile.store(n * lanes, total)
        # With constant indices, LLVM removes the array.
        for i in map(b.constant, range(self.height)) if is_short else b.range(0, self.height):
            output_row = output.at(row + i)
            for v in range(0, self.width, lanes):
                output_row.store(column + v, lanes, tile.load(i * self.width + v, lanes))
