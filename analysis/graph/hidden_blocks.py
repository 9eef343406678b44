"""Finds the blocks of attention that a mask hides, by interval arithmetic on each block.

For queries 0 to 63 and keys 64 to 127, a causal mask has these bounds, so the block can be skipped:

    %later = ipu.less %queries, %keys                      // always true
    %scores = ipu.where %later, %minus_infinity, %product  // -inf to -inf

The bounds start from premises about the data, which the program has to check as it runs.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from xdsl.ir import SSAValue

from ...codelets.functions import Fact
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import float_limits, stored_blob
from ...dialects.types import spec_of
from ...target.dtypes import Array, DType, kind
from ..bounds import Bounds, applied, converted, rounded
from .attention import Attention, Term, operand_terms

_UNDERFLOW = 128
"""A score that lies this far below its row's largest has a weight of exactly 0 in float32."""
_MAX_DEPTH = 128


def visible_blocks(attention: Attention, queries: Sequence[int], keys: Sequence[int]) -> Array:
    """Returns whether each block may hold a weight other than 0, given the blocks' starts."""
    with np.errstate(all="ignore"):
        # The first key is a block of its own: under a causal mask, each query sees it.
        starts = sorted({*keys, 1})
        scores = _Analysis(attention, queries, starts).bounds(attention.scores)
        low, high, _, may_be_nan = (np.broadcast_to(x, (len(queries), len(starts))) for x in scores)
        best = np.where(may_be_nan, -np.inf, low).max(1, keepdims=True)
        hidden = ~may_be_nan & ((high == -np.inf) | (high < best - _UNDERFLOW))
    return np.logical_or.reduceat(~hidden, np.searchsorted(starts, keys), axis=1)


def premises_hold(attention: Attention, graph: GraphBuilder) -> Tensor:
    """Builds the test of whether the blocks that `visible_blocks` hides add nothing to the result.

    They add nothing if the products are within their bound, no other term of the scores is NaN or
    +inf, and the values, which the hidden weights of 0 would multiply, are finite.
    """

    def data(value: SSAValue) -> Tensor:
        return graph.tensor(value).detach()

    def longest(vectors: Tensor, axis: int) -> Tensor:
        wide = vectors.widen()
        return (wide * wide).sum(axis).max().map("sqrt")

    with np.errstate(all="ignore"):
        (analysis := _Analysis(attention, [0], [0])).bounds(attention.scores)
    tensors = [data(attention.values.value).map("abs"), *map(data, analysis.unknown_floats)]
    tests = [x.max() < math.inf for x in tensors]
    for product in attention.products:
        if kind(dtype := spec_of(product.value).dtype) == "f":
            lhs, rhs = (data(term.value) for term in attention.steps[product])
            tests.append(longest(lhs, -1) * longest(rhs, -2) < _product_bound(dtype))
    return reduce(Tensor.__and__, tests)


def _product_bound(dtype: DType) -> float:
    """A bound under which a mask of the type's lowest number hides a product of that type."""
    return float_limits(dtype).largest / 4


class _Analysis:
    """The bounds of terms on a grid of blocks, as arrays by queries and then keys."""

    def __init__(self, attention: Attention, queries: Sequence[int], keys: Sequence[int]) -> None:
        self.unknown_floats: list[SSAValue] = []
        """The tensors that are taken to be under +inf, so that -inf hides them."""
        self._attention, self._starts = attention, (queries, keys)
        self._known: dict[Term, Bounds] = {}
        for product in attention.products:
            if kind(dtype := spec_of(product.value).dtype) == "f":
                bound = _product_bound(dtype)
                self._known[product] = Bounds(-bound, bound)

    def bounds(self, term: Term, depth: int = 0) -> Bounds:
        if term not in self._known:
            dtype = spec_of(term.value).dtype
            found = self._derive(term, depth) if depth < _MAX_DEPTH else None
            if found is None and kind(dtype) == "f" and term not in self._attention.steps:
                self.unknown_floats.append(term.value)
                found = Bounds(-np.inf, float_limits(dtype).largest)
            self._known[term] = Bounds.of_type(dtype) if found is None else found
        return self._known[term]

    def _derive(self, term: Term, depth: int) -> Bounds | None:
        op = term.value.owner
        if isinstance(op, ipu.IotaOp):
            return self._of_array(op.evaluate(), term)
        if (terms := operand_terms(term)) is None:
            blob = stored_blob(term.value)
            array = ipu.constant_of(term.value) if blob is not None and blob.has_data else None
            return None if array is None else self._of_array(array, term)
        if isinstance(op, ipu.SoftmaxOp | ipu.MatMulOp) or self._is_better_checked(term):
            return None
        operands = [self.bounds(operand, depth + 1) for operand in terms]
        if isinstance(op, ipu.MapOp):
            return applied(op.FUNCTION, operands, spec_of(terms[-1].value).dtype)
        return converted(operands[0], op.to.data) if isinstance(op, ipu.CastOp) else operands[0]

    def _is_better_checked(self, term: Term) -> bool:
        """Whether a term stays whole, and only a run can show that it has no NaN, as a log's."""
        op = term.value.owner
        if term in self._attention.steps or not isinstance(op, ipu.MapOp):
            return False
        if op.FUNCTION.poles:
            return stored_blob(op.operands[op.FUNCTION.pole_operand]) is None
        return Fact.MONOTONE not in op.FUNCTION.facts and kind(spec_of(term.value).dtype) == "f"

    def _of_array(self, array: Array, term: Term) -> Bounds:
        axes = term.queries, term.keys

        def extreme(ufunc: np.ufunc) -> Array:
            x = ufunc.reduce(array, tuple(set(range(array.ndim)) - {*axes}), keepdims=True)
            for axis, starts in zip(axes, self._starts, strict=True):
                x = x if axis is None else ufunc.reduceat(x, starts, axis)
            present = [axis for axis in axes if axis is not None]
            shape = [1 if axis is None else x.shape[axis] for axis in axes]
            return np.moveaxis(x, present, range(len(present))).reshape(shape).astype(np.float64)

        low, high = extreme(np.minimum), extreme(np.maximum)
        return rounded(Bounds(np.where(low == 0, -0.0, low), high), array.dtype)
