"""The kernels that pass once over their operands: elementwise work, copies and reductions.

A reduction combines a formula's values, so these also serve pools, depthwise convolutions, the
statistics of norms, and products with a few rows, whose weights the formula may decode.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ....codelets.combiners import Combiner, identity
from ....target.dtypes import FLOAT32, INT32, DType
from .builder import Builder, Value, Variable
from .formulas import Access, Cursor, Epilogue, Evaluator, Formula, Partials, block, vectors
from .machine import Kernel
from .maths import VECTOR_FUNCTIONS

_PREFETCH_BYTES = 8192


class Fold(NamedTuple):
    """The formula whose values a kernel combines, and the type in which it does so."""

    formula: Formula
    combiner: Combiner
    dtype: DType

    def start(self, b: Builder, lanes: int) -> Value:
        return b.constant(identity(self.combiner, self.dtype), self.dtype, lanes)

    def combine(self, total: Value, value: Value) -> Value:
        return VECTOR_FUNCTIONS[self.combiner](total, value.to(self.dtype))

    def include(self, total: Value, values: list[Value]) -> Value:
        """Returns `total` with the last of the formula's `values`, by one instruction if it can."""
        last = self.formula.terms[-1] if self.formula.terms else None
        if last and (self.combiner, last.function, self.dtype) == ("add", "mul", FLOAT32):
            return values[last.reads[0]].fma(values[last.reads[1]], total)
        return self.combine(total, values[-1])

    def finish(self, total: Value) -> Value:
        return total.to(FLOAT32) if self.dtype.kind == "f" else total


@dataclass(frozen=True)
class Sweep(Kernel):
    """Computes a block of rows and columns. With `fold`, it first combines each element's taps."""

    lanes: int
    epilogue: Epilogue
    fold: Fold | None = None
    rounds: Partials | None = None
    """How the total is rounded to float16 after each block of taps, if it is."""
    together: int = 1
    """How many rows go at once, to share the loads of what is the same for all rows."""

    def emit(self, b: Builder) -> None:
        row_block, column_block = divmod(b.task, b.integer("column_blocks"))
        columns = block(b, "columns", column_block)
        output = self.epilogue.start(b)
        terms = self.fold and Evaluator.start(b, "x", self.fold.formula)
        start, stop = block(b, "rows", row_block)
        for first in b.range(start, stop, self.together):
            rows = _neighbours(first, stop, self.together)
            outputs = [output.at(row) for row in rows]
            terms_rows = [terms.at(row) for row in rows] if terms else []
            for column in vectors(b, *columns, self.lanes):
                totals = self._totals(b, terms_rows, column) if terms else [None] * len(rows)
                for output_row, total in zip(outputs, totals, strict=True):
                    output_row.store(column, self.lanes, total)

    def _totals(self, b: Builder, rows: list[Evaluator], column: Value) -> list[Value]:
        fold = self.fold
        assert fold is not None
        totals, taps = [Variable(fold.start(b, self.lanes)) for _ in rows], b.integer("taps")
        size = b.integer("taps.block") if self.rounds else taps
        for first in b.range(0, taps, size) if self.rounds else [b.constant(0)]:
            for tap in b.range(first, (first + size).at_most(taps)):
                for total, terms in zip(totals, rows, strict=True):
                    total.value = fold.include(
                        total.value, terms.at(tap).values(column, self.lanes)
                    )
            for total in totals:
                total.value = self.rounds.round(total.value) if self.rounds else total.value
        return [fold.finish(total.value) for total in totals]


def _neighbours(first: Value, stop: Value, count: int) -> list[Value]:
    """Returns `count` rows from `first` on. The last before `stop` stands for any beyond it."""
    return [first, *((first + n).at_most(stop - 1) for n in range(1, count))]


@dataclass(frozen=True)
class Turn(Kernel):
    """Computes a formula whose operands run along the columns, and whose result across them.

    Its levels are the rows and the lines. It takes a vector from each of several lines, and
    transposes those in registers.
    """

    lines: int
    lanes: int
    formula: Formula
    result: Access
    is_woven: bool
    """Whether the result's columns are just `lines` apart, so that whole vectors can be stored."""

    def emit(self, b: Builder) -> None:
        rest, column_block = divmod(b.task, b.integer("column_blocks"))
        row_block, line_block = divmod(rest, b.integer("line_blocks"))
        columns, lines = block(b, "columns", column_block), block(b, "lines", line_block)
        terms, result = Evaluator.start(b, "x", self.formula), Cursor.start(b, "y", self.result)
        step = b.integer("y.step")
        for row in b.range(*block(b, "rows", row_block)):
            terms_row, y = terms.at(row), result.at(row).pointer
            for line in vectors(b, *lines, self.lines):
                sources = [terms_row.at(line + n) for n in range(self.lines)]
                for column in vectors(b, *columns, self.lanes):
                    found = [x.values(column, self.lanes)[-1].to(y.dtype) for x in sources]
                    first, size = y + (line + column * step), self.lanes // self.lines
                    for n, vector in enumerate(_interleaved(found)):
                        if self.is_woven:
                            first.store(n * self.lanes, vector)
                            continue
                        for part in range(size):
                            lanes = range(part * self.lines, (part + 1) * self.lines)
                            first.store(step * (n * size + part), vector.shuffle(lanes))


def _interleaved(rows: list[Value]) -> list[Value]:
    """Returns vectors that hold the first lane of each row, then the second, and so on."""
    lanes, half = rows[0].lanes, len(rows) // 2
    if len(rows).bit_count() > 1:
        places = [divmod(n, len(rows)) for n in range(len(rows) * lanes)]
        return [_picked(rows, places[n : n + lanes]) for n in range(0, len(places), lanes)]
    zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [x.shuffle(part, y) for x, y in pairs for part in (zipped[:lanes], zipped[lanes:])]
    return rows


def _picked(rows: list[Value], places: list[tuple[int, int]]) -> Value:
    """Returns a vector whose elements come from these places, each a lane and a row."""
    vector = rows[0].shuffle([lane for lane, _ in places])
    for number, row in enumerate(rows[1:], 1):
        lanes = [row.lanes + lane if own == number else n for n, (lane, own) in enumerate(places)]
        vector = vector.shuffle(lanes, row)
    return vector


@dataclass(frozen=True)
class RowFold(Kernel):
    """Combines all the taps and columns of each row in a block, and gives one element for each."""

    lanes: int
    epilogue: Epilogue
    fold: Fold
    has_tail: bool
    """Whether the columns end in a part of a vector."""
    is_one_vector: bool
    together: int = 1
    """How many rows go at once. They share loads, and hide the latency of each other's sums."""

    def emit(self, b: Builder) -> None:
        fold, lanes, zero = self.fold, self.lanes, b.constant(0)
        output, terms = self.epilogue.start(b), Evaluator.start(b, "x", fold.formula)
        taps, columns = b.integer("taps"), b.integer("columns")
        start, stop = block(b, "rows", b.task)
        for first in b.range(start, stop, self.together):
            rows = _neighbours(first, stop, self.together)
            sums = [(Variable(fold.start(b, lanes)), terms.at(row)) for row in rows]
            for tap in b.range(0, taps):
                runs = [(total, terms_row.at(tap)) for total, terms_row in sums]
                for _, run in runs if self.together > 1 else ():
                    self._prefetch(run)
                for column in [zero] if self.is_one_vector else b.range(0, columns & -lanes, lanes):
                    for total, run in runs:
                        total.value = fold.include(total.value, run.values(column, lanes))
                if self.has_tail:
                    numbers = b.vector([b.constant(lanes - lane, INT32) for lane in range(lanes)])
                    is_new = numbers <= (columns & lanes - 1).to(INT32)
                    for total, run in runs:
                        included = fold.include(total.value, run.values(columns - lanes, lanes))
                        total.value = is_new.select(included, total.value)
            for row, (total, _) in zip(rows, sums, strict=True):
                output.at(row).store(zero, 1, fold.finish(self._across_lanes(total.value)))

    def _prefetch(self, run: Evaluator) -> None:
        """Asks for later rows. The CPU does not foresee the reads of several short rows at once."""
        for cursor, access in zip(run.cursors, self.fold.formula.operands, strict=True):
            if access.varies[0] and access.step == 1:
                (cursor.pointer + _PREFETCH_BYTES // access.dtype.itemsize).prefetch()

    def _across_lanes(self, total: Value) -> Value:
        while (half := total.lanes // 2) > 0:
            low, high = total.shuffle(range(half)), total.shuffle(range(half, 2 * half))
            total = self.fold.combine(low, high)
        return total
