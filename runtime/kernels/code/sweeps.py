"""The kernels that pass once over their operands: elementwise work, copies and reductions.

A reduction combines a formula's values, so these also serve pools, depthwise convolutions, the
statistics of norms, and products with a few rows, whose weights the formula may decode.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ....codelets.combiners import Combiner, identity
from ....target.dtypes import FLOAT32, INT32, DType
from .builder import Builder, Value, Variable
from .formulas import Epilogue, Evaluator, Formula, Partials, block, vectors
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

    def emit(self, b: Builder) -> None:
        row_block, column_block = divmod(b.task, b.integer("column_blocks"))
        columns = block(b, "columns", column_block)
        output = self.epilogue.start(b)
        terms = self.fold and Evaluator.start(b, "x", self.fold.formula)
        for row in b.range(*block(b, "rows", row_block)):
            output_row, terms_row = output.at(row), terms and terms.at(row)
            for column in vectors(b, *columns, self.lanes):
                total = terms_row and self._total(b, terms_row, column)
                output_row.store(column, self.lanes, total)

    def _total(self, b: Builder, terms: Evaluator, column: Value) -> Value:
        fold = self.fold
        assert fold is not None
        total, taps = Variable(fold.start(b, self.lanes)), b.integer("taps")
        size = b.integer("taps.block") if self.rounds else taps
        for first in b.range(0, taps, size) if self.rounds else [b.constant(0)]:
            for tap in b.range(first, (first + size).at_most(taps)):
                total.value = fold.include(total.value, terms.at(tap).values(column, self.lanes))
            if self.rounds:
                total.value = self.rounds.round(total.value)
        return fold.finish(total.value)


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
            rows = [first, *((first + n).at_most(stop - 1) for n in range(1, self.together))]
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
