"""Vertices that compute each element from the same element of each operand.

The cycle formulas of `Map` and `Cast` follow the estimators in Graphcore's PopLibs.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np

from ..target import Target
from ..target.dtypes import FLOAT16, FLOAT32, INT32, Array, DType, Shape, compute_dtype, kind, widen
from .base import Codelet, Field, Signature, Site, expect, labels, register, stream_cycles
from .functions import FUNCTIONS, Fact, Function, convert

_INT64_SLOWDOWN = 11 / 7
_BOOL_CYCLES = 1.25
_WIDENING_CYCLES = 1.0


def broadcast_signature(
    shapes: Sequence[Shape], dtypes: Sequence[DType], result: DType
) -> Signature:
    """Returns the signature of an elementwise vertex, in which axes of extent 1 broadcast."""
    expect(len(shapes) == len(dtypes), f"expected {len(dtypes)} operands, not {len(shapes)}")
    expect(len({len(shape) for shape in shapes}) == 1, "the operands must have one rank")
    names = labels(len(shapes[0]))
    unit = [all(extent == 1 for extent in extents) for extents in zip(*shapes, strict=True)]
    operands = tuple(
        Field(
            dtype,
            tuple(n if e != 1 or u else None for n, e, u in zip(names, shape, unit, strict=True)),
        )
        for shape, dtype in zip(shapes, dtypes, strict=True)
    )
    return Signature(operands, (Field(result, names),))


def is_broadcast(block: Shape, result: Shape) -> bool:
    """Whether an operand's block repeats along the result's, and so can wait in a register."""
    return math.prod(block) < math.prod(result)


@dataclass(frozen=True)
class Elementwise(Codelet):
    """A vertex that streams through its operands once, and can be a term of an `Expression`."""

    CODE_BYTES = 250
    WIDENS = True

    @property
    @abstractmethod
    def operand_dtypes(self) -> tuple[DType, ...]: ...

    @property
    @abstractmethod
    def result_dtype(self) -> DType: ...

    @property
    @abstractmethod
    def element_cycles(self) -> float:
        """The cost of each element, as `stream_cycles` takes it."""

    @property
    @abstractmethod
    def start_cycles(self) -> int:
        """The cost of starting and ending the vertex."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return broadcast_signature(shapes, self.operand_dtypes, self.result_dtype)

    def pass_cycles(self, target: Target, block: Shape, held: int) -> int:
        """The cycles of the loop over a block, if so many operands are `held` in registers."""
        return stream_cycles(target, block, self.result_dtype, self.element_cycles, 0)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        held = sum(is_broadcast(block, results[0]) for block in operands)
        return self.start_cycles + self.pass_cycles(target, results[0], held)


@register
@dataclass(frozen=True)
class Map(Elementwise):
    """Applies an elementwise function, such as `add` or `exp`."""

    NAME = "popops::Map"
    TEMPLATE = ("function", "dtype")

    function: str
    dtype: DType
    scalars: tuple[bool | int | float | None, ...] = ()
    """For each argument, a constant that is built into the vertex, or None for the next operand."""

    def __post_init__(self) -> None:
        expect(self.function in FUNCTIONS, f"there is no function {self.function!r}")
        if not self.definition.accepts(self.dtype):  # numpy is slow to print a type
            expect(False, f"{self.function} cannot take {self.dtype}")
        arity = self.definition.arity
        expect(len(self.scalars) in (0, arity), f"expected {arity} entries in scalars")

    @property
    def definition(self) -> Function:
        """The function's entry in `FUNCTIONS`."""
        return FUNCTIONS[self.function]

    @cached_property
    def _scalar_arrays(self) -> tuple[Array | None, ...]:
        pairs = zip(self.scalars, self.definition.operand_dtypes(self.dtype), strict=False)
        return tuple(None if value is None else np.array(value, dtype) for value, dtype in pairs)

    def arguments(self, operands: Sequence[Array]) -> Sequence[Array]:
        """Returns the function's arguments: `operands`, with the scalars in their places."""
        remaining = iter(operands)
        return [next(remaining) if c is None else c for c in self._scalar_arrays] or operands

    @property
    def is_exact(self) -> bool:
        return Fact.EXACT in self.definition.facts

    @property
    def can_overflow(self) -> bool:
        return Fact.NEVER_OVERFLOWS not in self.definition.facts

    @property
    def operand_dtypes(self) -> tuple[DType, ...]:
        dtypes = self.definition.operand_dtypes(self.dtype)
        return tuple(d for d, scalar in zip_longest(dtypes, self.scalars) if scalar is None)

    @property
    def result_dtype(self) -> DType:
        return self.definition.result_dtype(self.dtype)

    def run(self, site: Site, *operands: Array) -> Array:
        arguments = self.arguments(operands)
        if self._divides_integers and not arguments[-1].all():
            raise IndexError("an integer is divided by zero")
        return self.definition.evaluate(*arguments)

    @cached_property
    def _divides_integers(self) -> bool:
        return self.definition.divides_integers(self.dtype)

    def padding(self, operand: int) -> float | None:
        return 1 if self._divides_integers else None

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        def overwrite(*operands: Array) -> Array:
            return self.definition.body(*self.arguments(operands), out=operands[operand])

        direct = compute_dtype(self.dtype) == self.dtype and not self._divides_integers
        return overwrite if self.definition.takes_out and direct else None

    @property
    def _broadcasts_scalar(self) -> bool:
        return bool(self.scalars) and self.function in ("add", "sub", "mul")

    @property
    def element_cycles(self) -> float:
        single, half, integer = self.definition.cycles
        if kind(self.dtype) == "f":
            each = {FLOAT32: single, FLOAT16: half}.get(self.dtype, single + _WIDENING_CYCLES)
        elif kind(self.dtype) == "b":
            each = _BOOL_CYCLES
        else:
            each = integer * (_INT64_SLOWDOWN if self.dtype.itemsize == 8 else 1)
        return each * 2 / 3 if self._broadcasts_scalar else each

    @property
    def start_cycles(self) -> int:
        if self._broadcasts_scalar:
            return 131
        return 122 if self.definition.arity == 1 else 185 if self.dtype == FLOAT32 else 167

    def pass_cycles(self, target: Target, block: Shape, held: int) -> int:
        """A float in a register spares the instruction that would load a vector of it."""
        load = self.dtype.itemsize / 8 if kind(self.dtype) == "f" else 0
        each = max(self.element_cycles - held * load, min(load, self.element_cycles))
        return stream_cycles(target, block, self.dtype, each, 0)


@register
@dataclass(frozen=True)
class Cast(Elementwise):
    """Converts each element from `source` to `dtype`, as C does."""

    NAME = "popops::Cast"
    TEMPLATE = ("source", "dtype")

    source: DType
    dtype: DType

    @property
    def operand_dtypes(self) -> tuple[DType, ...]:
        return (self.source,)

    @property
    def result_dtype(self) -> DType:
        return self.dtype

    @property
    def element_cycles(self) -> float:
        return 0.5 if kind(self.source) == kind(self.dtype) == "f" else 2

    @property
    def start_cycles(self) -> int:
        return 234

    def run(self, site: Site, *operands: Array) -> Array:
        return convert(operands[0], self.dtype)

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        return np.asarray if self.source == self.dtype else None


@register
@dataclass(frozen=True)
class Rotation2d(Codelet):
    """Rotates two shards by a cosine and a sine, and gives `c·x - s·y` and `s·x + c·y`."""

    NAME = "ipuc::Rotation2d"
    TEMPLATE = ("dtype",)

    dtype: DType

    def __post_init__(self) -> None:
        expect(kind(self.dtype) == "f", f"a rotation cannot take {self.dtype}")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(len(shapes) == 3 and shapes[1], "expected an angle and two shards for each tile")
        names = labels(len(shapes[1]))
        angles, shards = Field(self.dtype, (names[0], "cs")), Field(self.dtype, names)
        return Signature((angles, shards, shards), (shards, shards), extents={"cs": 2})

    def run(self, site: Site, *operands: Array) -> tuple[Array, ...]:
        angles, x, y = map(widen, operands)
        c, s = (angles[..., n, *[None] * (len(site.shapes[0]) - 1)] for n in range(2))
        return convert(c * x - s * y, self.dtype), convert(s * x + c * y, self.dtype)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Each result is a pass that starts as a binary function does, with c and s in registers.

        A vector takes a multiplication and a multiply-add, beside which its loads and store issue.
        """
        each = {FLOAT32: 1, FLOAT16: 0.5}.get(self.dtype, 1 + _WIDENING_CYCLES)
        start = Map("add", self.dtype).start_cycles
        return 2 * stream_cycles(target, results[0], self.dtype, each, start)


@register
@dataclass(frozen=True)
class Iota(Codelet):
    """Fills a vector with 0, 1, 2 and so on."""

    NAME = "popops::Iota"

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return Signature((), (Field(INT32, ("i",)),))

    def run(self, site: Site, *operands: Array) -> Array:
        return (site.origin(0, 0)[..., None] + np.arange(site.shapes[0][0])).astype(INT32)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return stream_cycles(target, results[0], INT32, 2, 122)
