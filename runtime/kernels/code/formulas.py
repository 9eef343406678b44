"""How a kernel reads its operands, applies elementwise functions to them, and stores the result.

All kernels address a tensor alike. Its outer axes are *levels*, such as the rows, each with a table
of offsets. Its innermost axis is the *columns*, along which vectors lie.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, NamedTuple

from ....codelets.expression import CAST, Term
from ....target.dtypes import FLOAT16, FLOAT32, INT32, DType
from .builder import TABLE_LANES, Builder, Pointer, Value
from .maths import VECTOR_FUNCTIONS, cast, is_saturated, overflows_half, uniform_at, widen

NIBBLE = "nibble"
"""The function of a term that gives four bits of an int32, from the bit that another names."""
CLAMP = "clamp"
"""The function of a term that clips to limits which are sure not to be NaN."""
UNIFORM = "uniform"
"""The function of a term that gives the random number that a seed has for a place."""
STORE = "store"
"""The function of a term that gives its first value, and stores its second in an operand."""
PARTIALS_OVERFLOWS = "partials.overflows"


class Access(NamedTuple):
    """What a kernel is specialised for in one tensor.

    For a tensor `x`, its arguments are the address `x`, a table `x.<level>` for each level that it
    varies along, and `x.step` if `step` is None.
    """

    dtype: DType
    varies: tuple[bool, ...]
    step: Literal[0, 1] | None
    """The distance from column to column."""


class Formula(NamedTuple):
    """Elementwise functions of some tensors, of which the last value is the result.

    Value 0 is what the kernel itself computes, such as a sum. The operands follow, then the terms.
    A term rounds only if it is a cast.
    """

    operands: tuple[Access, ...]
    terms: tuple[Term, ...]
    watched: tuple[int, ...] = ()
    """The casts to float16 or float8 that count their overflows, in `<name>.overflows<number>`."""


class Partials(Enum):
    """How a kernel treats sums that are kept in float16."""

    ROUNDED = auto()
    WATCHED = auto()
    """They are rounded, and those that overflow are counted in `PARTIALS_OVERFLOWS`."""

    def round(self, total: Value) -> Value:
        if self is Partials.WATCHED:
            total.b.tally(PARTIALS_OVERFLOWS, overflows_half(total))
        return cast(total, FLOAT16)


@dataclass(frozen=True)
class Cursor:
    """A place in a tensor, which moves inward level by level."""

    pointer: Pointer
    tables: tuple[Pointer | None, ...]
    step: Value | int
    held: Value | None = None
    """The one element that is left, once no level or column can change it."""

    @staticmethod
    def start(b: Builder, name: str, access: Access) -> "Cursor":
        levels = enumerate(access.varies)
        tables = tuple(b.pointer(f"{name}.{n}") if varies else None for n, varies in levels)
        step = b.integer(f"{name}.step") if access.step is None else access.step
        return Cursor(b.pointer(name, access.dtype), tables, step)._settled()

    def _settled(self) -> "Cursor":
        if self.held is None and self.step == 0 and not any(self.tables):
            return Cursor(self.pointer, self.tables, 0, widen(self.pointer[0]))
        return self

    def at(self, index: Value) -> "Cursor":
        """Returns the cursor at `index` of the next level."""
        table, *rest = self.tables
        pointer = self.pointer if table is None else self.pointer + table[index]
        return Cursor(pointer, tuple(rest), self.step, self.held)._settled()

    def load(self, column: Value, lanes: int) -> Value:
        if self.held is not None:
            return self.held.splat(lanes)
        step = self.step if isinstance(self.step, Value) else None
        return widen(self.pointer.load(column * self.step, lanes, step))

    def store(self, column: Value, value: Value) -> None:
        step = self.step if isinstance(self.step, Value) else None
        self.pointer.store(column * self.step, value.to(self.pointer.dtype), step)


@dataclass(frozen=True)
class Evaluator:
    """A formula, with a cursor in each of its operands."""

    name: str
    formula: Formula
    cursors: tuple[Cursor, ...]

    @staticmethod
    def start(b: Builder, name: str, formula: Formula) -> "Evaluator":
        operands = enumerate(formula.operands)
        return Evaluator(
            name, formula, tuple(Cursor.start(b, f"{name}{n}", x) for n, x in operands)
        )

    def at(self, index: Value) -> "Evaluator":
        return replace(self, cursors=tuple(cursor.at(index) for cursor in self.cursors))

    def values(self, column: Value, lanes: int, own: Value | None = None) -> list[Value]:
        """Returns all the formula's values, for `lanes` columns from `column` on.

        A term that depends on one nibble and on scalars has only 16 values. Where the CPU can look
        them up, it is computed for those, which LLVM then does outside the loops.
        """
        b = column.b
        values = [column if own is None else own, *(x.load(column, lanes) for x in self.cursors)]
        scalars = {number for number, x in enumerate(self.cursors, 1) if x.held is not None}
        tables: dict[int, tuple[Value, Value]] = {}
        for number, term in enumerate(self.formula.terms, len(values)):
            operands, varying = [values[n] for n in term.reads], set(term.reads) - scalars
            if term.function == STORE:
                self.cursors[term.reads[2] - 1].store(column, operands[1])
                values.append(operands[0])
                continue
            if term.function == NIBBLE and b.has_look_up and lanes == TABLE_LANES:
                nibbles = b.vector([b.constant(n, INT32) for n in range(lanes)])
                tables[number] = nibbles, operands[0] >> operands[1]
            elif len(varying) == 1 and varying <= tables.keys():
                table, index = tables[min(varying)]
                table = self._term(
                    number, term, [table if n in varying else values[n] for n in term.reads]
                )
                if table.dtype in (INT32, FLOAT32):
                    tables[number] = table, index
                    values.append(table.look_up(index))
                    continue
            values.append(self._term(number, term, operands))
        return values

    def _term(self, number: int, term: Term, operands: list[Value]) -> Value:
        value = _apply(term, operands)
        if number in self.formula.watched:
            is_lost = overflows_half(operands[0]) if term.function == CAST else is_saturated(value)
            value.b.tally(f"{self.name}.overflows{number}", is_lost)
        return value


def _nibble(word: Value, shift: Value) -> Value:
    return word >> shift & 15


def _clamp(x: Value, low: Value, high: Value) -> Value:
    return (x < low).select(low, x).at_most(high)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **VECTOR_FUNCTIONS,
    NIBBLE: _nibble,
    CLAMP: _clamp,
    UNIFORM: uniform_at,
}


def _apply(term: Term, operands: list[Value]) -> Value:
    if term.function == CAST:
        return cast(operands[0], term.dtype)
    return _FUNCTIONS[term.function](*operands)


class Epilogue(NamedTuple):
    """The formula with which a kernel ends, and the tensor that takes its result."""

    formula: Formula
    result: Access

    def start(self, b: Builder) -> "Output":
        return Output(
            Evaluator.start(b, "operand", self.formula), Cursor.start(b, "y", self.result)
        )


class Output(NamedTuple):
    """An epilogue, at some place in its tensors."""

    evaluator: Evaluator
    result: Cursor

    def at(self, row: Value) -> "Output":
        return Output(self.evaluator.at(row), self.result.at(row))

    def store(self, column: Value, lanes: int, own: Value | None = None) -> None:
        self.result.store(column, self.evaluator.values(column, lanes, own)[-1])


def block(b: Builder, name: str, number: Value) -> tuple[Value, Value]:
    """Returns where a block of the axis `name` starts and stops. Its size is `<name>.block`."""
    size = b.integer(f"{name}.block")
    start = number * size
    return start, (start + size).at_most(b.integer(name))


def vectors(b: Builder, start: Value, stop: Value, lanes: int) -> Iterator[Value]:
    """Loops over the first column of each vector that covers `start` to `stop`.

    The last vector ends at `stop`, and may overlap the one before. So no kernel needs a masked load
    or store, but an axis must have at least `lanes` columns, and no result may be an operand.
    """
    last = stop - lanes
    for column in b.range(start, stop, lanes):
        yield column.at_most(last)
