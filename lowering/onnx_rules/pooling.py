"""Rules for the max, average and Lp pools, and for MaxUnpool."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...codelets.window import Window
from ...dialects.base import require
from ...dialects.ipu import ScatterOp, Tensor
from ...evaluator.windows import counts_overhang
from ...target.dtypes import INT64, Array, Shape, extremes
from .padding import Border, border_of, window_of
from .reduction import equals_extreme
from .registry import RuleContext, rule


@dataclass(frozen=True)
class Pooling:
    """The geometry of a pool: its window, its border, and the spatial extents before and after."""

    field: Shape
    window: Window
    border: Border
    output: Shape

    @classmethod
    def over(
        cls,
        x: Tensor,
        *,
        kernel_shape: Sequence[int],
        auto_pad: str,
        ceil_mode: int,
        pads: Sequence[int] = (),
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
    ) -> Self:
        """The geometry of a pool over `x` with these ONNX attributes."""
        field = x.shape[2:]
        window = window_of(field, kernel_shape, strides, dilations)
        border = border_of(field, window, pads, auto_pad)
        output: list[int] = []
        for extent, low, high, span, stride in zip(
            field, *border, window.spans, window.strides, strict=True
        ):
            room = low + extent + high - span
            last = -(-room // stride) if ceil_mode else room // stride
            starts_past_input = ceil_mode and last * stride >= low + extent
            output.append(last if starts_past_input else last + 1)
        return cls(field, window, border, tuple(output))

    def padded(self, x: Tensor, fill: float) -> Tensor:
        """`x` padded to fit the windows, which with `ceil_mode` need not end at the border."""
        before, window = self.border.before, self.window
        least = np.array(window.input_field(self.output)) - before - self.field
        after = np.clip(self.border.after, least, least + window.strides - 1)
        return x.builder.pad(x, before, after.tolist(), fill)

    def combine(self, combiner: str, x: Tensor, fill: float = 0) -> Tensor:
        """The maximum or the sum of each window, with `fill` as the padding."""
        window = self.window
        padded = self.padded(x, fill)
        return x.builder.pool(combiner, padded, window.kernel, window.strides, window.dilations)

    def unfold(self, x: Tensor, fill: float) -> Tensor:
        """The elements of each window, on new leading axes."""
        x, window = self.padded(x, fill), self.window
        axes = zip(self.output, window.kernel, window.strides, window.dilations, strict=True)
        for axis, (count, size, stride, dilation) in enumerate(axes, -window.rank):
            starts = range(0, size * dilation, dilation)
            taps = [slice(start, start + (count - 1) * stride + 1, stride) for start in starts]
            x = x.builder.stack([x.along(axis, tap) for tap in taps])
        return x

    def counts(self, axis: int, with_border: bool) -> Array:
        """How many elements each window covers along one axis. See `counts_overhang`."""
        window, (before, after) = self.window, self.border
        if with_border and counts_overhang(window.dilations):
            return np.full(self.output[axis], window.kernel[axis])
        starts = np.arange(self.output[axis])[:, None] * window.strides[axis] - before[axis]
        taps = starts + np.arange(window.kernel[axis]) * window.dilations[axis]
        low, high = (before[axis], after[axis]) if with_border else (0, 0)
        return ((taps >= -low) & (taps < self.field[axis] + high)).sum(1)


@rule("MaxPool")
def max_pool(x: Tensor, *, storage_order: int, site: RuleContext, **geometry: Any) -> list[Tensor]:
    pooling = Pooling.over(x, **geometry)
    y = pooling.combine("max", x, extremes(x.dtype)[0])
    return [y, _indices(pooling, x, y, bool(storage_order))] if site.wants(1) else [y]


def _indices(pooling: Pooling, x: Tensor, y: Tensor, column_major: bool) -> Tensor:
    """The flat index in `x` of the first element of each window that is its maximum."""
    field, size = pooling.field, math.prod(pooling.field)
    positions = pooling.unfold(x.builder.iota(size).reshape(1, 1, *field), size)
    found = equals_extreme(pooling.unfold(x, 0), y)
    index = found.where(positions, size).min(range(len(field)))
    if column_major:
        terms = [
            index / math.prod(field[axis + 1 :]) % extent * math.prod(field[:axis])
            for axis, extent in enumerate(field)
        ]
        index = sum(terms[1:], terms[0])
    planes = x.builder.iota(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(field))
    return index.astype(INT64) + planes.astype(INT64) * size


@rule("MaxUnpool", constants=["output_shape"])
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Array | None = None,
    *,
    site: RuleContext,
    **geometry: Any,
) -> Tensor:
    """Zeros of the declared shape, with `x` scattered to the flat positions `indices`."""
    require(x.shape == indices.shape, "the values and the indices must have one shape")
    shape = site.result.shape
    zeros = x.builder.full([math.prod(shape)], 0, x.dtype)
    places = (indices < 0).where(zeros.size, indices).reshape(x.size)
    return x.builder.op(ScatterOp, zeros, places, x.reshape(x.size), axis=0).reshape(*shape)


@rule("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int, **geometry: Any) -> Tensor:
    pooling = Pooling.over(x, **geometry)
    total = pooling.combine("add", x.widen())
    divisor = x.builder.constant(1, total.dtype)
    for axis in range(x.rank - 2):
        counts = pooling.counts(axis, bool(count_include_pad))
        counts = counts[:1] if np.ptp(counts) == 0 else counts
        divisor *= counts.astype(total.dtype).reshape(-1, *[1] * (x.rank - 3 - axis))
    return (total / divisor).astype(x.dtype)


def _magnitudes(x: Tensor, p: int) -> Tensor:
    return x.widen().map("abs") ** p


@rule("LpPool")
def lp_pool(x: Tensor, *, p: int, **geometry: Any) -> Tensor:
    total = Pooling.over(x, **geometry).combine("add", _magnitudes(x, p))
    return (total ** (1 / p)).astype(x.dtype)


@rule("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return (_magnitudes(x, p).sum(range(2, x.rank), keepdims=True) ** (1 / p)).astype(x.dtype)


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.rank), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    y = x.max(range(2, x.rank), keepdims=True)
    # As in the other pools, the first of equal elements takes the whole gradient.
    size = math.prod(x.shape[2:])
    field, positions = range(2, x.rank), x.builder.iota(size).reshape(*x.shape[2:])
    first = x.equal(y).where(positions, size).min(field, keepdims=True)
    return y.with_gradient_of(positions.equal(first).where(x, 0).sum(field, keepdims=True))
