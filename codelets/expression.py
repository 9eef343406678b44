"""The vertex that computes several elementwise functions in one launch, as PopLibs' `map` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..target import Target
from ..target.dtypes import Array, DType, Shape
from .base import Codelet, Signature, Site, expect, register, stream_cycles
from .elementwise import Cast, Elementwise, Map, broadcast_signature

CAST = "cast"
_TERM_BYTES = 64
"""The code that one more term is taken to add to a loop."""


@dataclass(frozen=True)
class Term:
    """One function in an expression. Its result is rounded to its own type."""

    function: str
    """A row of `FUNCTIONS`, or "cast"."""
    dtype: DType
    """The type that a function works in, or that a cast gives."""
    reads: tuple[int, ...]
    """The numbers of its operands. The expression's own come first, and then each term's result."""
    scalars: tuple[bool | int | float | None, ...] = ()
    """As in `Map`."""

    @classmethod
    def of(cls, codelet: Map | Cast, reads: Sequence[int]) -> "Term":
        if isinstance(codelet, Cast):
            return cls(CAST, codelet.dtype, tuple(reads))
        return cls(codelet.function, codelet.dtype, tuple(reads), codelet.scalars)


@register
@dataclass(frozen=True)
class Expression(Codelet):
    """Computes `terms` in order for each element, and gives the last. The others stay in registers.

    Each term rounds as its own `Map` or `Cast` would, so the results are the same bit for bit.
    """

    NAME = "popops::Expression"

    operands: tuple[DType, ...]
    terms: tuple[Term, ...]

    def __post_init__(self) -> None:
        expect(self.operands and self.terms, "an expression needs operands and terms")
        expect(all(map(can_be_term, self.codelets)), "an expression cannot divide integers")

    @cached_property
    def codelets(self) -> tuple[Map | Cast, ...]:
        """For each term, the vertex that would compute it alone."""
        dtypes, codelets = list(self.operands), list[Map | Cast]()
        for term in self.terms:
            known = term.reads and all(0 <= number < len(dtypes) for number in term.reads)
            expect(known, f"{term.function} must read operands or earlier terms")
            given = tuple(dtypes[number] for number in term.reads)
            if term.function == CAST:
                codelets.append(Cast(given[0], term.dtype))
            else:
                codelets.append(Map(term.function, term.dtype, term.scalars))
            types = " and ".join(map(str, given))
            expect(codelets[-1].operand_dtypes == given, f"{term.function} cannot take {types}")
            dtypes.append(codelets[-1].result_dtype)
        return tuple(codelets)

    @property
    def code_bytes(self) -> int:
        return Elementwise.CODE_BYTES + _TERM_BYTES * (len(self.terms) - 1)

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        used = {len(self.operands) + len(self.terms) - 1}
        used.update(number for term in self.terms for number in term.reads)
        expect(len(used) == len(self.operands) + len(self.terms), "each value must be read")
        return broadcast_signature(shapes, self.operands, self.codelets[-1].result_dtype)

    def run(self, site: Site, *operands: Array) -> Array:
        values = list(operands)
        for term, codelet in zip(self.terms, self.codelets, strict=True):
            values.append(codelet.run(site, *(values[number] for number in term.reads)))
        return values[-1]

    def term_cycles(self, target: Target, block: Shape) -> list[int]:
        """The cycles that each term takes on a block, without those of starting the vertex."""
        return [stream_cycles(target, block, c.dtype, c.element_cycles, 0) for c in self.codelets]

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Each term costs what it does alone, but the vertex starts once."""
        start = max(codelet.start_cycles for codelet in self.codelets)
        return start + sum(self.term_cycles(target, results[0]))


def can_be_term(codelet: Codelet) -> bool:
    """Whether a vertex is elementwise, and can take whatever earlier terms make of padding."""
    return isinstance(codelet, Elementwise) and codelet.padding(0) is None
