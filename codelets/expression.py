"""The vertex that computes several elementwise functions in one launch, as PopLibs' `map` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from ..target import Target
from ..target.dtypes import Array, DType, Shape
from .base import Codelet, Signature, Site, expect, register
from .chance import Draws, Dropout, StochasticCast
from .elementwise import Cast, Elementwise, Map, broadcast_signature, is_broadcast

TermCodelet: TypeAlias = Map | Cast | StochasticCast | Dropout
CAST, DROPOUT = "cast", "dropout"
_TERM_BYTES = 64
"""The code that one more term is taken to add to a loop."""


@dataclass(frozen=True)
class Term:
    """One function in an expression. Its result is rounded to its own type."""

    function: str
    """A row of `FUNCTIONS`, or "cast" or "dropout"."""
    dtype: DType
    """The type that a function works in, or that a cast gives."""
    reads: tuple[int, ...]
    """The numbers of its operands. The expression's own come first, and then each term's result."""
    scalars: tuple[bool | int | float | None, ...] = ()
    """As in `Map`, or the ratio and the scale of dropout."""
    draws: Draws | None = None
    """The random numbers of dropout, or of a cast that rounds by chance."""

    @classmethod
    def of(cls, codelet: TermCodelet, reads: Sequence[int]) -> "Term":
        if isinstance(codelet, StochasticCast):
            return cls(CAST, codelet.dtype, tuple(reads), draws=codelet.draws)
        if isinstance(codelet, Dropout):
            scalars = codelet.ratio, codelet.scale
            return cls(DROPOUT, codelet.dtype, tuple(reads), scalars, codelet.draws)
        if isinstance(codelet, Cast):
            return cls(CAST, codelet.dtype, tuple(reads))
        return cls(codelet.function, codelet.dtype, tuple(reads), codelet.scalars)

    def codelet(self, source: DType) -> TermCodelet:
        """Returns the vertex that computes the term alone, from a first operand of this type."""
        match self.function, self.draws, self.scalars:
            case "cast", None, _:
                return Cast(source, self.dtype)
            case "cast", Draws() as draws, _:
                return StochasticCast.to(self.dtype, draws)
            case "dropout", Draws() as draws, (float(ratio), float(scale)):
                return Dropout(self.dtype, draws, ratio, scale)
            case _:
                return Map(self.function, self.dtype, self.scalars)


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
    def codelets(self) -> tuple[TermCodelet, ...]:
        """For each term, the vertex that would compute it alone."""
        dtypes, codelets = list(self.operands), list[TermCodelet]()
        for term in self.terms:
            known = term.reads and all(0 <= number < len(dtypes) for number in term.reads)
            expect(known, f"{term.function} must read operands or earlier terms")
            given = tuple(dtypes[number] for number in term.reads)
            codelets.append(term.codelet(given[0]))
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

    def term_cycles(
        self, target: Target, block: Shape, operands: Sequence[Shape] = ()
    ) -> list[int]:
        """The cycles that each term takes on a block, without those of starting the vertex."""
        loaded = set(range(len(self.operands)))
        loaded -= {number for number, own in enumerate(operands) if is_broadcast(own, block)}
        return [
            codelet.pass_cycles(target, block, sum(number not in loaded for number in term.reads))
            for term, codelet in zip(self.terms, self.codelets, strict=True)
        ]

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Each term costs what it does alone, less the loads of earlier terms. It starts once."""
        start = max(codelet.start_cycles for codelet in self.codelets)
        return start + sum(self.term_cycles(target, results[0], operands))


def can_be_term(codelet: Codelet) -> bool:
    """Whether a vertex is elementwise, and can take whatever earlier terms make of padding."""
    return isinstance(codelet, Elementwise) and codelet.padding(0) is None
