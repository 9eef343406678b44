"""Gradients of matrix products, convolutions and pools."""

import functools
import math
import operator
from typing import Any

import numpy as np

from ...codelets.window import Window
from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...dialects.ipu.windows import tap_offsets, taps, transposed_weights
from ...dialects.types import spec_of
from ...target.dtypes import Shape
from .movement import scatter_strided
from .tape import Gradients, gradient, unbroadcast

_MAX_PHASES = 9
"""A larger product of strides would make more small convolutions than are worth starting."""


def _options(op: ipu.ProductOp) -> dict[str, Any]:
    return {"partials": op.partials, "memory_share": op.memory_share}


@gradient(ipu.MatMulOp)
def matmul_gradient(op: ipu.MatMulOp, g: Tensor, y: Tensor, lhs: Tensor, rhs: Tensor) -> Gradients:
    graph, options = g.builder, _options(op)
    by_lhs = unbroadcast(graph.matmul(g, rhs.moveaxis(-1, -2), **options), lhs.shape)
    if math.prod(rhs.shape[:-2]) == 1:
        # The batch joins the contraction, so that no weight gradient is made for each sample.
        rows = math.prod(g.shape[:-1])
        lhs, g = lhs.reshape(rows, lhs.shape[-1]), g.reshape(rows, g.shape[-1])
        return by_lhs, graph.matmul(lhs.transpose(1, 0), g, **options).reshape(*rhs.shape)
    return by_lhs, unbroadcast(graph.matmul(lhs.moveaxis(-1, -2), g, **options), rhs.shape)


def _dilate_and_pad(g: Tensor, window: Window, field: tuple[int, ...]) -> Tensor:
    """Spaces and pads `g`, so that an unstrided window covers the outputs that an input fed."""
    reach = np.subtract(window.spans, 1)
    return scatter_strided(g, tuple((field + reach).tolist()), reach.tolist(), window.strides)


def _transposed(op: ipu.ConvOp, g: Tensor, weights: Tensor, window: Window, field: Shape) -> Tensor:
    """Returns the gradient of a convolution's input, which has this `field`."""
    spaced, flipped = _dilate_and_pad(g, window, field), transposed_weights(weights, op.groups.data)
    settings: dict[str, Any] = {"groups": op.groups.data, **_options(op)}
    return g.builder.conv(spaced, flipped, dilations=window.dilations, **settings)


def _by_phases(op: ipu.ConvOp, g: Tensor, weights: Tensor, window: Window, field: Shape) -> Tensor:
    """As `_transposed`, but without multiplying the zeros that a stride would space `g` with.

    Under a stride of 2, the even positions of the input meet only the even taps, and the odd ones
    the odd taps. Each such phase is a convolution without a stride, and the results interleave.
    """
    graph, strides, rank = g.builder, window.strides, len(field)
    part = tuple(-(-extent // stride) for extent, stride in zip(field, strides, strict=True))
    outer, phases = spec_of(op.lhs).shape[:2], list[Tensor]()
    for firsts in np.ndindex(strides):
        own = weights[(..., *map(slice, firsts, [None] * rank, strides))]
        if own.size:
            plain = Window(own.shape[2:], (1,) * rank, window.dilations)
            phases.append(_transposed(op, g, own, plain, part))
        else:
            phases.append(graph.full((*outer, *part), 0, g.dtype))
    pairs = (axis for n in range(rank) for axis in (rank + 2 + n, n))
    woven = graph.stack(phases).reshape(*strides, *outer, *part).transpose(rank, rank + 1, *pairs)
    whole = woven.reshape(*outer, *(n * stride for n, stride in zip(part, strides, strict=True)))
    return whole[(..., *map(slice, field))]


@gradient(ipu.ConvOp)
def conv_gradient(op: ipu.ConvOp, g: Tensor, y: Tensor, x: Tensor, weights: Tensor) -> Gradients:
    graph, window, groups, options = g.builder, op.window, op.groups.data, _options(op)
    by_phase = max(window.dilations) == 1 and 1 < math.prod(window.strides) <= _MAX_PHASES
    by_x = (_by_phases if by_phase else _transposed)(op, g, weights, window, x.shape[2:])

    def by_group(t: Tensor) -> Tensor:
        """`[N, C, *field]` as `[groups, positions, C / groups]`."""
        positions, channels = t.shape[0] * math.prod(t.shape[2:]), t.shape[1] // groups
        return t.moveaxis(1, -1).reshape(positions, groups, channels).transpose(1, 0, 2)

    met = graph.concat([by_group(tap) for tap in taps(x, window)], -1)
    by_weights = graph.matmul(by_group(g).transpose(0, 2, 1), met, **options)
    outputs, inputs, *kernel = weights.shape
    return by_x, by_weights.reshape(outputs, *kernel, inputs).moveaxis(-1, 1)


@gradient(ipu.PoolOp)
def pool_gradient(op: ipu.PoolOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    graph, window, field = g.builder, op.window, x.shape[2:]
    if op.combiner.data == "add":
        spaced = _dilate_and_pad(g, window, field)
        return [graph.pool("add", spaced, window.kernel, dilations=window.dilations)]
    # The first of equal elements takes it all.
    unclaimed, shares = g, list[Tensor]()
    for tap, offset in zip(taps(x, window), tap_offsets(window), strict=True):
        wins = tap.equal(y)
        shares.append(scatter_strided(wins.where(unclaimed, 0), field, offset, window.strides))
        unclaimed = wins.where(0, unclaimed)
    return [functools.reduce(operator.add, shares)]
