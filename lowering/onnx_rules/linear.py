"""Matrix products and convolutions."""

from collections.abc import Sequence

import numpy as np

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.ipu.windows import transposed_weights
from ...target.dtypes import FLOAT32, kind
from .normalisation import per_channel
from .padding import SAME_MODES, border_of, explicit_border, shared_border, window_of
from .registry import rule


@rule("MatMul")
def matmul(lhs: Tensor, rhs: Tensor) -> Tensor:
    return lhs @ rhs


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    lhs = a.moveaxis(-1, -2) if transA and a.rank > 1 else a
    product = lhs @ (b.transpose(1, 0) if transB else b)
    fractional = kind(a.dtype) != "f" and not (alpha.is_integer() and beta.is_integer())
    dtype = FLOAT32 if fractional else a.dtype
    result = _scaled(product.astype(dtype), alpha)
    if c is not None and beta != 0:
        result += _scaled(c.astype(dtype), beta)
    return result.astype(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if kind(x.dtype) != "f":
        return x * np.array(int(factor)).astype(x.dtype)
    return (x.widen() * factor).astype(x.dtype)


def checked_kernel(weights: Tensor, kernel_shape: Sequence[int]) -> Sequence[int]:
    """The kernel's shape, from `weights`. It must equal `kernel_shape`, if that is given."""
    kernel = weights.shape[2:]
    agrees = tuple(kernel_shape) in ((), kernel)
    require(agrees, f"kernel_shape is {list(kernel_shape)}, but the weights have {list(kernel)}")
    return kernel


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    """`y` plus a bias for each channel, if there is one."""
    return y if bias is None else y + per_channel(bias, y)


@rule("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    **planning: object,
) -> Tensor:
    field = x.shape[2:]
    window = window_of(field, checked_kernel(weights, kernel_shape), strides, dilations)
    padded = x.builder.pad(x, *border_of(field, window, pads, auto_pad))
    return biased(x.builder.conv(padded, weights, strides, dilations, group, **planning), bias)


@rule("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Tensor:
    field = x.shape[2:]
    window = window_of(field, checked_kernel(weights, kernel_shape), strides, dilations)
    extra = np.array(output_padding or [0] * window.rank)
    uncut = window.input_field(field) + extra
    if output_shape:
        cut = shared_border((uncut - output_shape[-window.rank :]).tolist(), auto_pad)
    elif auto_pad in SAME_MODES:
        excess = uncut - np.multiply(field, window.strides)
        cut = shared_border(excess.clip(min=0).tolist(), auto_pad)
    else:
        cut = explicit_border(window.rank, pads, auto_pad)
    reach = np.subtract(window.spans, 1)
    before, after = reach - cut.before, reach - cut.after + extra
    spaced = x.builder.pad(x, before.tolist(), after.tolist(), strides=window.strides)
    flipped = transposed_weights(weights, group)
    return biased(x.builder.conv(spaced, flipped, dilations=dilations, groups=group), bias)
