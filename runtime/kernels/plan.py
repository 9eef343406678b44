"""Builds a list of steps from operations on whole tensors, and chooses their layouts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import mul

import numpy as np

from ...codelets.combiners import Combiner
from ...codelets.expression import CAST
from ...dialects.views import Reshape, View
from ...target.dtypes import FLOAT16, FLOAT32, DType, Shape, compute_dtype
from ..overflow import Watch
from .fusion import inline
from .steps import (
    Apply,
    Derived,
    Expression,
    Reduction,
    Scalar,
    Step,
    core_of,
    lead,
    leaves,
    substitute,
)
from .tensors import Tensor, merged_axes, with_axes

_FULL_VECTOR = 16
_REUSE = 4
"""An operand that a reduction reads this many times over is worth copying to a better layout."""


def apply(function: str, *arguments: Expression | float) -> Apply:
    """Returns a function of float32 arguments."""
    given = (Scalar(np.array(x, FLOAT32)) if isinstance(x, float | int) else x for x in arguments)
    return Apply(function, tuple(given), FLOAT32)


def cast(value: Expression, dtype: DType, watch: Watch | None = None) -> Apply:
    return Apply(CAST, (value,), dtype, watch)


def rounded(value: Expression, dtype: DType, watch: Watch | None = None) -> Expression:
    """Returns `value`, which was computed in float32 if `dtype` is float16, as a `dtype`."""
    return cast(value, dtype, watch) if dtype == FLOAT16 else value


def _broadcast(value: Expression, shape: Shape | None = None) -> tuple[Expression, Tensor]:
    """Returns `value` with all its leaves in one shape, and its lead."""
    if shape is None:
        shape = np.broadcast_shapes(*(x.shape for x in leaves(value)))
    value = substitute(value, lambda x: x.broadcast(shape))
    return value, lead(value) or Tensor.empty(shape, FLOAT32)


def _is_elementwise(recipe: Step) -> bool:
    return core_of(recipe.value) is None


def with_recipes(step: Step, wanted: Callable[[Step], bool] = _is_elementwise) -> Step:
    """Returns `step` with the `wanted` recipes of its leaves in their place."""
    for buffer in [x.buffer for x in leaves(step.value)]:
        if isinstance(buffer, Derived) and wanted(buffer.recipe):
            read = next((x for x in leaves(step.value) if x.buffer is buffer), None)
            step = (read and inline(buffer.recipe, step, read)) or step
    return step


def _decodes(recipe: Step) -> bool:
    """Returns whether a constant is made from at most half as many bytes."""
    given = sum(math.prod(x.compact_shape) * x.dtype.itemsize for x in leaves(recipe.value))
    return 0 < 2 * given <= recipe.result.size * recipe.result.dtype.itemsize


def _order_for(x: Tensor, reshape: View) -> list[int]:
    """Returns the order nearest to that of `x` in which it can be reshaped without a copy."""
    kept = set(accumulate(reshape.shape_after(x.shape), mul, initial=1))
    joined: list[list[int]] = []
    for axis, before in enumerate(accumulate(x.shape[:-1], mul, initial=1)):
        if before in kept:
            joined.append([])
        joined[-1].append(axis)
    steps = [abs(stride) or math.inf for stride in x.strides]
    joined.sort(key=lambda axes: -min(steps[axis] for axis in axes))
    return [axis for axes in joined for axis in axes]


class Plan:
    """The steps so far. Work on constants alone becomes a recipe, and no step."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(self, result: Tensor, value: Expression) -> None:
        self.steps.append(Step(result, value))

    def store(self, result: Tensor, value: Expression) -> None:
        """Adds a step for an expression without a core, whose leaves broadcast to `result`."""
        self.add(result, _broadcast(value, result.shape)[0])

    def compute(
        self, value: Expression, dtype: DType = FLOAT32, order: Sequence[int] | None = None
    ) -> Tensor:
        """Returns `value` in a new buffer, laid out in `order`, or else as its lead is."""
        value, first = _broadcast(value)
        result = Tensor.empty(first.shape, dtype, first.order if order is None else order)
        if all(x.is_constant for x in leaves(value)):
            return replace(result, buffer=Derived(with_recipes(Step(result, value))))
        self.add(result, value)
        return result

    def row_major(self, x: Tensor, dtype: DType | None = None) -> Tensor:
        return self.compute(x, dtype or x.dtype, range(len(x.shape)))

    def view(self, x: Tensor, *chain: View) -> Tensor:
        """Returns views of `x`, and copies it where a reshape must."""
        for view in chain:
            viewed = x.view(view) or self.compute(x, x.dtype, _order_for(x, view)).view(view)
            assert viewed is not None
            x = viewed
        return x

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.view(x, Reshape(shape))

    def reduce(
        self, combiner: Combiner, value: Expression, axes: Sequence[int], dtype: DType = FLOAT32
    ) -> Tensor:
        """Returns `value`, of type `dtype`, combined along `axes`, which keep extent 1."""
        value, first = _broadcast(value)
        shape = list(first.shape)
        for axis in axes:
            shape[axis] = 1
        result = Tensor.empty(tuple(shape), compute_dtype(dtype), first.order)
        self.reduce_into(result, combiner, value)
        return result

    def reduce_into(
        self,
        result: Tensor,
        combiner: Combiner,
        value: Expression,
        group: int | None = None,
        watch: Watch | None = None,
    ) -> None:
        """Combines `value` along the axes on which `result` has extent 1.

        With `group`, the total is rounded to float16 after each so many elements, in their order.
        """
        value, first = _broadcast(value)
        # An axis of extent 1 in front, for the columns if no other axis will do.
        whole = with_recipes(Step(result.broadcast(first.shape), value), _decodes)
        whole = whole.viewed(lambda x: x.expand(0))
        first, tensors = _broadcast(whole.value)[1], [whole.result, *leaves(whole.value)]
        is_kept = [bool(stride) for stride in whole.result.strides]
        inner = first.order if group is None else range(len(is_kept))
        kept = merged_axes(tensors, [axis for axis in first.order if is_kept[axis]])
        taps = merged_axes(tensors, [axis for axis in inner if not is_kept[axis]])

        def merit(run: tuple[int, int]) -> tuple[int, ...]:
            extent, axis = run
            is_dense, can_move = first.strides[axis] == 1, first.is_constant and not is_kept[axis]
            lanes = min(extent, _FULL_VECTOR) if is_dense or can_move else 1
            return lanes, can_move, is_dense, is_kept[axis], extent

        columns = max([(1, 0), *kept, *(taps if group is None else ())], key=merit)
        rows, folds = [run for run in kept if run != columns], columns in taps
        axes = [*rows, *(run for run in taps if run != columns), columns]
        value = substitute(whole.value, lambda x: self._along_columns(with_axes(x, axes)))
        core = Reduction(combiner, value, result.dtype, len(rows), folds, group, watch)
        self.add(with_axes(whole.result, [*rows, (1, 0) if folds else columns]), core)

    def _along_columns(self, x: Tensor) -> Tensor:
        """Returns `x` with neighbouring columns, if a copy to that end pays."""
        compact = x.restrided(x.compact_shape, x.strides)
        if x.strides[-1] in (0, 1) or not (x.is_constant or _REUSE * compact.size <= x.size):
            return x
        return self.row_major(compact).broadcast(x.shape)
