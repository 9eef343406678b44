"""Convolutions and pools on the host: one numpy call for each position in the kernel."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..dialects import onnx
from ..target.dtypes import Array, extremes
from .standard import computes


class _Windows:
    """An op's kernel, strides, dilations and explicit pads, as vectors over the spatial axes."""

    def __init__(self, op: onnx.OnnxOp, kernel: Sequence[int] = ()) -> None:
        self.settings = settings = op.settings()
        self.kernel: Array = np.array(kernel or settings["kernel_shape"])
        rank = len(self.kernel)
        self.strides: Array = np.array(settings.get("strides") or (1,) * rank)
        self.dilations: Array = np.array(settings.get("dilations") or (1,) * rank)
        self.spans: Array = (self.kernel - 1) * self.dilations + 1
        self.auto_pad: str = settings.get("auto_pad", "NOTSET")
        pads = (self.auto_pad != "VALID" and settings.get("pads")) or (0,) * (2 * rank)
        self.before: Array = np.array(pads[:rank])
        self.after: Array = np.array(pads[rank:])

    def split_padding(self, totals: Array) -> None:
        """Divides each axis's total padding between its two ends, as `auto_pad` says."""
        self.before = (np.maximum(totals, 0) + (self.auto_pad != "SAME_UPPER")) // 2
        self.after = totals - self.before

    def taps(self, counts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
        """Yields, for each position in the kernel, the index of that element in every window."""
        for position in np.ndindex(*self.kernel.tolist()):
            axes = zip(position * self.dilations, counts, self.strides, strict=True)
            yield ..., *(slice(start, start + count * step, step) for start, count, step in axes)

    def unfold(self, x: Array, fill: Any, border: Any = None) -> Iterator[Array]:
        """Pads `x` with `fill`, and returns a view of it for each position in the kernel.

        If `border` is given, it fills the op's own pads, and `fill` only what ceil_mode adds.
        """
        field = np.array(x.shape[-len(self.kernel) :])
        if self.auto_pad.startswith("SAME"):
            self.split_padding(
                np.maximum((field - 1) // self.strides * self.strides + self.spans - field, 0)
            )
        room = self.before + field + self.after - self.spans
        if self.settings.get("ceil_mode"):
            last = -(-room // self.strides)
            counts = last + (last * self.strides < self.before + field)
        else:
            counts = room // self.strides + 1
        if (counts < 0).any():
            raise ValueError("the window is larger than the padded input")
        x = _pad(x, self.before, self.after, fill if border is None else border)
        x = _pad(x, 0 * room, np.maximum((counts - 1) * self.strides - room, 0), fill)
        return (x[tap] for tap in self.taps(counts.tolist()))


def _pad(x: Array, before: Array, after: Array, fill: Any) -> Array:
    """Pads the last axes of `x` with `fill`. A negative amount crops."""
    widths: Array = np.zeros((x.ndim, 2), int)
    widths[-len(before) :] = np.transpose([before, after])
    if (widths > 0).any():
        x = np.pad(x, np.maximum(widths, 0), constant_values=fill)
    cuts = zip(np.maximum(-widths, 0), x.shape, strict=True)
    return x[tuple(slice(low, extent - high) for (low, high), extent in cuts)]


def _by_tap(w: Array, groups: int) -> Array:
    """Returns the weights as [taps, groups, their first axis within a group, their second axis]."""
    grouped = w.reshape(groups, len(w) // groups, w.shape[1], math.prod(w.shape[2:]))
    return np.ascontiguousarray(np.moveaxis(grouped, -1, 0))


def _multiply(weights: Array, x: Array) -> Array:
    groups, outputs, inputs = weights.shape
    batch, channels, *field = x.shape
    if channels != groups * inputs:
        raise ValueError(f"the input has {channels} channels, but the weights {groups * inputs}")
    product = weights @ x.reshape(batch, groups, inputs, math.prod(field))
    return product.reshape(batch, groups * outputs, *field)


def _per_channel(vector: Array, like: Array) -> Array:
    return vector.reshape(-1, *[1] * (like.ndim - 2))


@computes(onnx.ConvOp)
def _conv(op: onnx.OnnxOp, x: Array, w: Array, bias: Array | None = None) -> Array:
    taps = _Windows(op, w.shape[2:]).unfold(x, 0)
    y = reduce(np.add, map(_multiply, _by_tap(w, op.settings()["group"]), taps))
    return y if bias is None else y + _per_channel(bias, y)


@computes(onnx.ConvIntegerOp)
def _conv_integer(
    op: onnx.OnnxOp, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Array:
    """Convolves in float64, which BLAS multiplies, and in which sums of byte products are exact."""
    x = x.astype(np.float64) - (0 if x_zero is None else x_zero)
    w = w.astype(np.float64) - (0 if w_zero is None else _per_channel(w_zero, w)[..., None])
    return _conv(op, x, w).astype(np.int64)


@computes(onnx.ConvTransposeOp)
def _conv_transpose(op: onnx.ConvTransposeOp, x: Array, w: Array, bias: Array | None = None) -> Any:
    windows, field = _Windows(op, w.shape[2:]), np.array(x.shape[2:])
    full = (
        (field - 1) * windows.strides
        + windows.spans
        + (windows.settings.get("output_padding") or 0)
    )
    if wanted := windows.settings.get("output_shape"):
        windows.split_padding(full - wanted[-len(field) :])
    elif windows.auto_pad.startswith("SAME"):
        windows.split_padding(np.maximum(full - field * windows.strides, 0))
    y = np.zeros((len(x), w.shape[1] * op.group.data, *full), x.dtype)
    for weights, tap in zip(_by_tap(w, op.group.data), windows.taps(x.shape[2:]), strict=True):
        y[tap] += _multiply(weights.swapaxes(1, 2), x)
    y = _pad(y, -windows.before, -windows.after, 0)
    return y if bias is None else y + _per_channel(bias, y)


@computes(onnx.MaxPoolOp)
def _max_pool(op: onnx.MaxPoolOp, x: Array) -> Any:
    windows, lowest = _Windows(op), extremes(x.dtype)[0]
    y = reduce(np.maximum, windows.unfold(x, lowest))
    if len(op.results) == 1:
        return y
    field, size = x.shape[2:], math.prod(x.shape[2:])
    positions = np.arange(size).reshape(field, order="F" if op.storage_order.data else "C")
    index = np.full(y.shape, -1)
    for tap, position in zip(windows.unfold(x, lowest), windows.unfold(positions, -1), strict=True):
        index = np.where((index < 0) & ((tap == y) | np.isnan(tap)), position, index)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(field))
    return y, index + planes * size


def counts_overhang(dilations: Sequence[int]) -> bool:
    """Whether an average that counts its pads also counts what ceil_mode adds past them.

    Without dilation it does not, as in PyTorch and onnxruntime. With dilation, which PyTorch
    lacks, it does, as in ONNX's own test case and reference evaluator; onnxruntime differs there.
    """
    return any(dilation > 1 for dilation in dilations)


@computes(onnx.AveragePoolOp)
def _average_pool(op: onnx.AveragePoolOp, x: Array) -> Any:
    windows = _Windows(op)
    border = op.count_include_pad.data
    overhang = border and counts_overhang(windows.dilations.tolist())
    counted = windows.unfold(np.ones(x.shape[2:], x.dtype), overhang, border)
    return sum(windows.unfold(x, 0)) / sum(counted)


@computes(onnx.LpPoolOp)
def _lp_pool(op: onnx.LpPoolOp, x: Array) -> Any:
    return sum(_Windows(op).unfold(np.abs(x) ** op.p.data, 0)) ** (1 / op.p.data)


@computes(onnx.GlobalMaxPoolOp)
def _global_max_pool(op: onnx.GlobalMaxPoolOp, x: Array) -> Any:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@computes(onnx.GlobalLpPoolOp)
def _global_lp_pool(op: onnx.GlobalLpPoolOp, x: Array) -> Any:
    return (np.abs(x) ** op.p.data).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / op.p.data)


@computes(onnx.GlobalAveragePoolOp)
def _global_average_pool(op: onnx.GlobalAveragePoolOp, x: Array) -> Any:
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)
