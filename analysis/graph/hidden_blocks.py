"""Finds the blocks of attention that a mask hides, by interval arithmetic on each block.

The bounds start from premises about the data, which the program has to check as it runs.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import float_limits
from ...dialects.types import spec_of
from ...target.dtypes import Array, DType, kind
from .attention import Attention, Term, operand_terms

_UNDERFLOW = 128
"""A score that lies this far below its row's largest has a weight of exactly 0 in float32."""
_MAX_DEPTH = 128
_EXACT_INTEGERS = 2.0**53

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
_MONOTONE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _COMPARISONS},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"min": np.minimum, "max": np.maximum, "exp": np.exp, "tanh": np.tanh},
}
"""Functions that are monotone in each operand, so that their extremes lie at the corners."""
_LOGICAL: dict[str, Callable[..., Any]] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "not": np.logical_not,
}


class _Bounds(NamedTuple):
    """The least and the greatest element of each block, in float64, by queries and then keys.

    They are NaN for a block that may hold a NaN.
    """

    low: Array
    high: Array


def visible_blocks(attention: Attention, queries: Sequence[int], keys: Sequence[int]) -> Array:
    """Returns whether each block may hold a weight other than 0, given the blocks' starts."""
    with np.errstate(all="ignore"):
        # The first key is a block of its own: under a causal mask, each query sees it.
        starts = sorted({*keys, 1})
        scores = _Analysis(attention, queries, starts).bounds(attention.scores)
        low, high = (np.broadcast_to(x, (len(queries), len(starts))) for x in scores)
        hidden = (high == -np.inf) | (high < np.fmax.reduce(low, 1, keepdims=True) - _UNDERFLOW)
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
    """The bounds of terms on a grid of blocks."""

    def __init__(self, attention: Attention, queries: Sequence[int], keys: Sequence[int]) -> None:
        self.unknown_floats: list[SSAValue] = []
        """The tensors that are taken to be under +inf, so that -inf hides them."""
        self._attention, self._starts = attention, (queries, keys)
        self._known: dict[Term, _Bounds] = {}
        for product in attention.products:
            if kind(dtype := spec_of(product.value).dtype) == "f":
                bound = np.array(_product_bound(dtype))
                self._known[product] = _Bounds(-bound, bound)

    def bounds(self, term: Term, depth: int = 0) -> _Bounds:
        if term not in self._known:
            dtype = spec_of(term.value).dtype
            found = self._derive(term, depth) if depth < _MAX_DEPTH else None
            if found is None and kind(dtype) == "f" and term not in self._attention.steps:
                self.unknown_floats.append(term.value)
                found = _Bounds(np.array(-np.inf), np.array(float_limits(dtype).largest))
            self._known[term] = _unknown(dtype) if found is None else _rounded(found, dtype)
        return self._known[term]

    def _derive(self, term: Term, depth: int) -> _Bounds | None:
        op = term.value.owner
        if isinstance(op, ipu.IotaOp):
            return self._of_array(op.evaluate(), term)
        if (terms := operand_terms(term)) is None:
            array = ipu.constant_of(term.value)
            return None if array is None else self._of_array(array, term)
        if isinstance(op, ipu.SoftmaxOp | ipu.MatMulOp):
            return None
        operands = [self.bounds(operand, depth + 1) for operand in terms]
        dtype = spec_of(terms[-1].value).dtype
        if isinstance(op, ipu.MapOp):
            return _of_function(op.FUNCTION.name, operands, dtype)
        if isinstance(op, ipu.CastOp) and kind(op.to.data) == "b":
            zero = _Bounds(np.array(0.0), np.array(0.0))
            return _of_function("not_equal", [operands[0], zero], dtype)
        if isinstance(op, ipu.CastOp) and kind(dtype) == "f" != kind(op.to.data):
            return None
        return operands[0]

    def _of_array(self, array: Array, term: Term) -> _Bounds:
        axes = term.queries, term.keys

        def extreme(ufunc: np.ufunc) -> Array:
            x = ufunc.reduce(array, tuple(set(range(array.ndim)) - {*axes}), keepdims=True)
            for axis, starts in zip(axes, self._starts, strict=True):
                x = x if axis is None else ufunc.reduceat(x, starts, axis)
            present = [axis for axis in axes if axis is not None]
            shape = [1 if axis is None else x.shape[axis] for axis in axes]
            return np.moveaxis(x, present, range(len(present))).reshape(shape).astype(np.float64)

        return _Bounds(extreme(np.minimum), extreme(np.maximum))


def _unknown(dtype: DType) -> _Bounds:
    """The bounds of any tensor."""
    if kind(dtype) == "b":
        return _Bounds(np.array(0.0), np.array(1.0))
    high = np.array(np.nan if kind(dtype) == "f" else np.inf)
    return _Bounds(-high, high)


def _rounded(bounds: _Bounds, dtype: DType) -> _Bounds:
    """`bounds` as `dtype` holds them. Nothing is known after a NaN or an integer's overflow."""
    low, high = (np.asarray(x, np.float64) for x in bounds)
    if kind(dtype) == "b":
        return _Bounds(low, high)
    if kind(dtype) == "f":
        low, high = (x.astype(dtype).astype(np.float64) for x in (low, high))
        valid = (low <= high) & ~(np.isneginf(low) & np.isposinf(high))  # as of 0 times infinity
    else:
        limits = np.iinfo(dtype)
        valid = (low >= limits.min) & (high <= limits.max)
        valid &= np.maximum(-low, high) < _EXACT_INTEGERS
    unknown = _unknown(dtype)
    return _Bounds(np.where(valid, low, unknown.low), np.where(valid, high, unknown.high))


def _of_function(name: str, operands: Sequence[_Bounds], dtype: DType) -> _Bounds | None:
    """The bounds of an elementwise function of operands of `dtype`, or None if it has no rule."""
    if name == "where":
        (always, ever), then, otherwise = operands
        low, high = np.minimum(then.low, otherwise.low), np.maximum(then.high, otherwise.high)
        return _Bounds(
            np.where(always, then.low, np.where(ever, low, otherwise.low)),
            np.where(always, then.high, np.where(ever, high, otherwise.high)),
        )
    if name == "abs":
        ((low, high),) = operands
        return _Bounds(np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high))
    if name in ("equal", "not_equal"):
        a, b = operands
        always, ever = (a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high)
        result = _Bounds(always, ever) if name == "equal" else _Bounds(~ever, ~always)
    else:
        function = (_LOGICAL if kind(dtype) == "b" else _MONOTONE).get(name)
        if name == "div" and kind(dtype) == "f" and np.all(operands[1].low > 0):
            function = np.divide
        if function is None:
            return None
        corners = [function(*corner) for corner in itertools.product(*operands)]
        result = _Bounds(reduce(np.minimum, corners), reduce(np.maximum, corners))
    if kind(dtype) == "f" and name in (*_COMPARISONS, "equal", "not_equal"):
        # Only a float that is known exactly is sure to be no NaN, and within its bounds.
        exact = reduce(np.logical_and, (x.low == x.high for x in operands))
        return _Bounds(result.low & exact, result.high | ~exact)
    return result
