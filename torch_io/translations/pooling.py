"""Pools, over fixed windows and over adaptive ones."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...onnx_io.builder import Value
from ...target.dtypes import Array, kind
from ..table import (
    NoTranslationError,
    Site,
    concat,
    expand,
    reshape,
    translates,
)
from .movement import take
from .products import per_axis


def _batched(x: Value, rank: int) -> Value:
    return x if x.rank == rank + 2 else x.unsqueeze(0)


def _window(
    rank: int, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis(kernel, rank),
        "strides": per_axis(stride or kernel, rank),
        "pads": per_axis(padding, rank) * 2,
    }


def _within_plane(places: Value, x: Value) -> Value:
    """Returns ONNX's places in the whole of `x` as PyTorch's, which count within a channel."""
    return places.builder.map("Mod", places, math.prod(x.shape[2:]))


def _pools(rank: int) -> None:
    @translates(f"max_pool{rank}d_with_indices")
    def largest(
        b: Site,
        x: Value,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool,
    ) -> list[Value]:
        x, window = _batched(x, rank), _window(rank, kernel_size, stride, padding)
        window |= {"dilations": per_axis(dilation, rank), "ceil_mode": int(ceil_mode)}
        y, *places = b.results(1 + b.wants(1), "MaxPool", x, **window)
        return [reshape(each, b.shape) for each in (y, *(_within_plane(p, x) for p in places))]

    @translates(f"avg_pool{rank}d")
    def average(
        b: Site,
        x: Value,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Value:
        x, window = _batched(x, rank), _window(rank, kernel_size, stride, padding)
        if kind(x.dtype) != "f":
            raise NoTranslationError
        counting = {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
        if divisor_override is None:
            return reshape(b.op("AveragePool", x, **counting, **window), b.shape)
        # With zeros for all that the windows reach, each has the same count.
        before, kernel = window.pop("pads")[:rank], window["kernel_shape"]
        reach = (np.array(b.shape[-rank:]) - 1) * window["strides"] + kernel
        pads = b.ints(0, 0, *before, 0, 0, *(reach - before - x.shape[2:]).tolist())
        means = b.op("AveragePool", b.op("Pad", x.widen(), pads), **window)
        return reshape(means * (math.prod(kernel) / divisor_override), b.shape)

    @translates(f"_adaptive_avg_pool{rank}d", unused="output_size")
    def adaptive_average(b: Site, x: Value) -> Value:
        field, wanted = np.array(x.shape[-rank:]), b.shape[-rank:]
        if not (field % wanted).any():
            kernel = (field // wanted).tolist()
            return average(b, x, kernel, kernel, [0], False, True, None)
        x = x.widen()
        for axis in range(-rank, 0):
            spans = _spans(x.size(axis), b.shape[axis])
            x = concat([b.reduce("ReduceMean", take(x, axis, *s), [axis]) for s in spans], axis)
        return x

    @translates(f"adaptive_max_pool{rank}d", unused="output_size")
    def adaptive_largest(b: Site, x: Value) -> list[Value]:
        """Returns the first largest element of each window. A short one repeats its last."""
        field, rows = x.shape[-rank:], x.reshape(*x.shape[:-rank], -1)
        taps: list[Array] = []
        for axis, (extent, count) in enumerate(zip(field, b.shape[-rank:], strict=True)):
            spans = _spans(extent, count)
            longest = max(end - start for start, end in spans)
            along = [[min(start + n, end - 1) for n in range(longest)] for start, end in spans]
            others = [n for n in range(2 * rank) if n % rank != axis]
            taps.append(np.expand_dims(along, others) * math.prod(field[axis + 1 :]))
        table = reduce(np.add, taps).reshape(math.prod(b.shape[-rank:]), -1)
        windows = b.op("Gather", rows, b.constant(table), axis=-1)
        first = b.op("ArgMax", windows, axis=-1)
        chosen = (
            b.op("GatherElements", each, first, axis=-1)
            for each in (windows, expand(b.constant(table), windows.shape))
        )
        return [reshape(each, b.shape) for each in chosen]


def _spans(extent: int, count: int) -> list[tuple[int, int]]:
    """Returns where each of `count` adaptive windows starts and ends."""
    return [(n * extent // count, -(-(n + 1) * extent // count)) for n in range(count)]


_pools(2)
_pools(3)
