"""Gradients of the ops that only rearrange elements."""

from itertools import accumulate, pairwise

import numpy as np

from ...dialects import ipu
from ...dialects.ipu import Tensor
from .tape import Gradients, gradient, unbroadcast, zeros_like


def scatter_strided(
    g: Tensor, shape: tuple[int, ...], offset: list[int], strides: tuple[int, ...]
) -> Tensor:
    """Returns zeros whose last axes are `shape`, with element i of `g` at `offset + i * stride`."""
    reach = (np.array(g.shape[g.rank - len(shape) :], int) - 1) * strides + 1
    return g.builder.pad(g, offset, (shape - reach - offset).tolist(), 0, strides)


@gradient(ipu.ReshapeOp, ipu.TransposeOp, ipu.FlipOp)
def reordering_gradient(op: ipu.ViewOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    inverse = op.view.inverse(x.shape)
    assert inverse is not None
    return [g.view(inverse)]


@gradient(ipu.BroadcastOp)
def broadcast_gradient(op: ipu.BroadcastOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [unbroadcast(g, x.shape)]


@gradient(ipu.SliceOp)
def slice_gradient(op: ipu.SliceOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [
        scatter_strided(g, x.shape, list(op.starts.data), op.steps.data)
        if g.size
        else zeros_like(x)
    ]


@gradient(ipu.PadOp)
def pad_gradient(op: ipu.PadOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    stops = np.subtract(y.shape, op.after.data).tolist()
    return [g[tuple(map(slice, op.before.data, stops, op.strides.data))]]


@gradient(ipu.ConcatOp)
def concat_gradient(op: ipu.ConcatOp, g: Tensor, y: Tensor, *parts: Tensor) -> Gradients:
    edges = accumulate((part.shape[op.axis.data] for part in parts), initial=0)
    return [g.along(op.axis.data, slice(start, stop)) for start, stop in pairwise(edges)]
