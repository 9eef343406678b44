"""Recognises attention in an `ipu` graph, and lists the ops that compute a block of its weights."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import ipu
from ...dialects.ipu.constants import uniform_value
from ...dialects.types import spec_of
from ...target.dtypes import kind

_MAX_DEPTH = 64
"""The longest chain of ops that is computed again for each block."""


class Term(NamedTuple):
    """A tensor, with the axes along which its queries and its keys run, if it has them."""

    value: SSAValue
    queries: int | None
    keys: int | None

    def shape(self, queries: int, keys: int) -> tuple[int, ...]:
        """The shape of a block of that many queries and keys."""
        extents = {self.queries: queries, self.keys: keys}
        return tuple(extents.get(axis, n) for axis, n in enumerate(spec_of(self.value).shape))


def operand_terms(term: Term) -> list[Term] | None:
    """Returns the operands whose blocks give a block of `term`, or None if it needs them whole."""
    op, shape = term.value.owner, spec_of(term.value).shape
    axes = term.queries, term.keys

    def aligned(value: SSAValue, reduced: int | None = None) -> Term:
        own = spec_of(value).shape
        added = len(shape) - len(own)
        kept = (
            None if a is None or a == reduced or a < added or own[a - added] == 1 else a - added
            for a in axes
        )
        return Term(value, *kept)

    match op:
        case ipu.ElementwiseOp() | ipu.BroadcastOp() | ipu.DetachOp() | ipu.SurrogateOp():
            return [aligned(value) for value in op.operands]
        case ipu.SoftmaxOp() if op.axis.data == term.keys and op.guarded is None:
            return [aligned(op.input)]
        case ipu.MatMulOp() if set(axes) == {len(shape) - 2, len(shape) - 1}:
            return [aligned(op.lhs, len(shape) - 1), aligned(op.rhs, len(shape) - 2)]
        case ipu.TransposeOp():
            return [Term(op.input, *(None if a is None else op.perm.data[a] for a in axes))]
        case ipu.ReshapeOp():
            # A reshape keeps an axis if one has the same extent, and as many elements before it.
            own = spec_of(op.input).shape
            places = {(math.prod(own[:a]), n): a for a, n in enumerate(own)}
            old = {a: places.get((math.prod(shape[:a]), shape[a])) for a in axes if a is not None}
            if None in old.values():
                return None
            return [Term(op.input, *(None if a is None else old[a] for a in axes))]
        case _:
            return None


@dataclass(frozen=True)
class Attention:
    """A product of weights and values, whose weights come from a softmax of a product."""

    output: ipu.MatMulOp
    steps: dict[Term, list[Term]]
    """The terms that are computed for each block, in order, with their operands."""
    softmax: Term
    products: tuple[Term, ...]
    """The products of queries and keys."""

    @property
    def weights(self) -> Term:
        """The left operand of the last product."""
        return next(reversed(self.steps))

    @property
    def scores(self) -> Term:
        """The operand of the softmax."""
        return self.steps[self.softmax][0]

    @property
    def values(self) -> Term:
        """The right operand of the last product."""
        return Term(self.output.rhs, None, len(spec_of(self.output.rhs).shape) - 2)

    def needed_for(self, last: Term, known: Collection[Term] = ()) -> list[Term]:
        """The terms that a block of `last` is computed from, in order, and then `last`."""
        needed = {last: None}
        for term in reversed(self.steps):
            if term in needed and term not in known:
                needed |= dict.fromkeys(self.steps[term])
        sources = [term for term in needed if term not in self.steps]
        return [*sources, *(term for term in self.steps if term in needed)]

    def sources_of(self, last: Term) -> list[Term]:
        """The terms that stay whole, and that are cut to compute a block of `last`."""
        return [term for term in self.needed_for(last) if term not in self.steps]

    @property
    def mask_reductions(self) -> list[tuple[ipu.ReduceOp, Term]]:
        """The ops that reduce the rows of a mask, each with its mask.

        Exporters use one to find the rows that are hidden throughout. It has to be chunked too, or
        the whole mask would be built for it.
        """
        return [
            (op, term)
            for term in self.steps
            for op in (use.operation for use in term.value.uses)
            if isinstance(op, ipu.ReduceOp) and op.axes.data == (term.keys,)
        ]

    @property
    def lengths(self) -> tuple[int, int]:
        """The numbers of queries and of keys."""
        *_, queries, keys = spec_of(self.output.lhs).shape
        return queries, keys

    @property
    def heads(self) -> int:
        """The number of weights for one query and one key."""
        return math.prod(self.weights.shape(1, 1))


def find_attention(output: ipu.MatMulOp) -> Attention | None:
    """Returns the attention that ends in `output`, if nothing else reads its scores or weights.

    Any elementwise ops, reshapes and transposes may lie between these three:

        %scores = ipu.matmul %queries, %keys
        %weights = ipu.softmax %scores
        %output = ipu.matmul %weights, %values
    """
    shape = spec_of(output.lhs).shape
    if min(shape[-2:]) < 2 or 0 in shape:
        return None
    steps: dict[Term, list[Term]] = {}

    def visit(term: Term, depth: int) -> None:
        if term in steps or None in (term.queries, term.keys) or depth > _MAX_DEPTH:
            return
        if (operands := operand_terms(term)) is not None:
            for operand in operands:
                visit(operand, depth + 1)
            steps[term] = operands

    visit(Term(output.lhs, len(shape) - 2, len(shape) - 1), 0)
    softmaxes = [term for term in steps if isinstance(term.value.owner, ipu.SoftmaxOp)]
    products = [term for term in steps if isinstance(term.value.owner, ipu.MatMulOp)]
    scored = set(products)
    for term, operands in steps.items():
        if not scored.isdisjoint(operands):
            scored.add(term)
    if len(softmaxes) != 1 or softmaxes[0] not in scored:
        return None
    inside = {output, *(term.value.owner for term in steps)}
    if any(use.operation not in inside for term in scored for use in term.value.uses):
        return None
    return Attention(output, steps, softmaxes[0], tuple(products))


def views_to_weights(attention: Attention) -> list[Term] | None:
    """Returns the views between the softmax and the weights, if it can run over blocks of keys.

    It can if all other ops on that way are float casts, or set whole rows to 0.
    """
    term = attention.weights
    views: list[Term] = []
    while term != attention.softmax:
        op, dtype = term.value.owner, spec_of(term.value).dtype
        if term not in attention.steps or kind(dtype) != "f" or dtype.itemsize == 1:
            return None
        operands = attention.steps[term]
        kept = operands[0]
        if isinstance(op, ipu.ViewOp):
            views.insert(0, term)
        elif isinstance(op, ipu.WhereOp):
            kept = _rows_kept(*operands)
            if kept is None or kept.value.type != term.value.type:
                return None
        elif not isinstance(op, ipu.CastOp):
            return None
        term = kept
    return views


def _rows_kept(condition: Term, then: Term, otherwise: Term) -> Term | None:
    """The operand that a `where` passes on, if it sets whole rows of a softmax to 0."""
    # A softmax that has one NaN in a row has nothing else there.
    test = condition.value.owner
    is_guard = isinstance(test, ipu.IsNanOp) and test.operands[0] is otherwise.value
    if uniform_value(then.value) == 0 and (is_guard or condition.keys is None):
        return otherwise
    return then if uniform_value(otherwise.value) == 0 and condition.keys is None else None
