"""Softmax and the normalisations. Statistics are always taken in float32."""

import math

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32
from .registry import RuleContext, rule

_LEAST_NORM = 1e-12
"""What PyTorch's `normalize` divides a row of zeros by."""


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """`vector` shaped to broadcast along axis 1 of `x`."""
    return vector.reshape(vector.size, *[1] * (x.rank - 2))


@rule("Softmax")
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.builder.softmax(x, axis)


@rule("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x.widen() - x.max(axis, keepdims=True).widen()
    y = shifted - shifted.map("exp").sum(axis, keepdims=True).map("log")
    if x.dtype == FLOAT32:
        return y.with_gradient_of(softmax(x, axis=axis).map("log"))
    # As in PyTorch, the gradient reads the narrow result, so that nothing wide is kept for it.
    y, wide = y.astype(x.dtype), x.widen()
    probabilities = y.detach().widen().map("exp")
    return y.with_gradient_of(wide - (probabilities * wide).sum(axis, keepdims=True))


def _normalise_rows(x: Tensor, rows: tuple[int, ...], epsilon: float) -> Tensor:
    """Normalises each row of `x`, seen with the shape `[*rows, the rest]`."""
    flat = x.reshape(*rows, x.size // max(math.prod(rows), 1))
    return x.builder.normalise(flat, -1, epsilon).reshape(*x.shape)


def _moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    wide = x.widen()
    mean = wide.mean(axes, keepdims=True)
    return mean, (wide - mean).map("square").mean(axes, keepdims=True)


@rule("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    site: RuleContext,
) -> list[Tensor]:
    axis = axis if axis == x.rank else x.axis(axis)
    y = _normalise_rows(x, x.shape[:axis], epsilon) * scale
    results = [y if bias is None else y + bias]
    if site.wants(1) or site.wants(2):
        mean, variance = _moments(x, list(range(axis, x.rank)))
        stash = spec_of(site.op.results[-1]).dtype
        results += [mean.astype(stash), (variance + epsilon).map("rsqrt").astype(stash)]
    return results


@rule("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float, stash_type: int
) -> Tensor:
    divides = x.rank >= 2 and num_groups > 0 and x.shape[1] % num_groups == 0
    require(divides, f"the channels of {list(x.shape)} do not make {num_groups} groups")
    y = _normalise_rows(x, (x.shape[0], num_groups), epsilon)
    return y * per_channel(scale, x) + per_channel(bias, x)


@rule("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    y = _normalise_rows(x, x.shape[:2], epsilon)
    return y * per_channel(scale, x) + per_channel(bias, x)


@rule("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Tensor]:
    if training_mode:
        axes, wide = [a for a in range(x.rank) if a != 1], x.widen()
        centre = wide.mean(axes, keepdims=True)
        centred = wide - centre
        spread = centred.map("square").mean(axes, keepdims=True)
        factor = per_channel(scale.widen(), x) / (spread + epsilon).map("sqrt")
        running = (
            (old.widen() * momentum + new.reshape(new.size) * (1 - momentum)).astype(old.dtype)
            for old, new in ((mean, centre), (variance, spread))
        )
        return [(centred * factor + per_channel(bias.widen(), x)).astype(x.dtype), *running]
    factor = scale.widen() / (variance.widen() + epsilon).map("sqrt")
    # In the type of x where the statistics have it too, so that the steps fold into a convolution.
    dtype = x.dtype if mean.dtype == x.dtype else FLOAT32
    mean, factor, bias = (per_channel(v.astype(dtype), x) for v in (mean, factor, bias))
    return [((x.astype(dtype) - mean) * factor + bias).astype(x.dtype)]


@rule("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    require(x.rank >= 2, f"a tensor of rank {x.rank} has no channels")
    require(size > 0, f"the size must be positive, not {size}")
    wide, rest = x.widen(), [0] * (x.rank - 2)
    squares = x.builder.pad(wide.map("square"), [(size - 1) // 2, *rest], [size // 2, *rest])
    sums = x.builder.pool("add", squares[:, None], [size, *[1] * len(rest)])[:, 0]
    return (wide * (sums * (alpha / size) + bias) ** -beta).astype(x.dtype)


@rule("LpNormalization")
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    wide = x.widen()
    total = wide.map("abs" if p == 1 else "square").sum(axis, keepdims=True)
    norm = total if p == 1 else total.map("sqrt")
    y = norm.equal(0).where(0, wide / norm)
    if x.dtype == FLOAT32:  # narrower floats cannot hold the slope at a row of zeros
        y = y.with_gradient_of(x / norm.equal(0).where(_LEAST_NORM, norm))
    return y.astype(x.dtype)
