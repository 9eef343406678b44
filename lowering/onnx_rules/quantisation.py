"""Quantisers, and products of quantised tensors.

Codes are widened at run time, so that a weight is stored as narrow as the model has it.
"""

from functools import reduce
from typing import Any

import numpy as np

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...target.dtypes import FLOAT32, INT32, DType, finite_range, kind, on_tiles
from .linear import conv
from .registry import Site, rule

_UINT8_STEPS = 255
_EXACT_IN_FLOAT32 = 2**24
_MOST_RUNS = 16
"""A product that would take more runs than this is one product in int32."""


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or zero point for all of `x` or for each index of `axis`, shaped to broadcast."""
    if parameter.size == 1:
        return parameter.reshape()
    axis = x.axis(axis)
    require(
        parameter.shape == (x.shape[axis],),
        f"a scale or zero point of {list(parameter.shape)} suits neither the whole "
        f"of {list(x.shape)} nor its axis {axis}",
    )
    return parameter.reshape(-1, *[1] * (x.rank - axis - 1))


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """As `_along`, or a view that repeats each element over its block."""
    require(block_size >= 0, f"block_size is {block_size}, and cannot be negative")
    if not block_size or parameter.size == 1:
        return _along(parameter, x, axis)
    axis = x.axis(axis)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks = -(-extent // block_size)
    require(
        parameter.shape == (*before, blocks, *after),
        f"blocks of {block_size} along axis {axis} of {list(x.shape)} need a scale and zero point "
        f"of {[*before, blocks, *after]}, not {list(parameter.shape)}",
    )
    repeated = parameter.reshape(*before, blocks, 1, *after).broadcast_to(
        (*before, blocks, min(block_size, extent), *after)
    )
    return repeated.reshape(*before, -1, *after).along(axis, slice(extent))


def _centred(codes: Tensor, zero_point: Tensor | None) -> Tensor:
    """`codes - zero_point`, in int32 or float32."""
    wide = FLOAT32 if kind(codes.dtype) == "f" else INT32
    if zero_point is None or _is_zero(zero_point):
        return codes.astype(wide)
    return codes.astype(wide) - zero_point.astype(wide)


def _is_zero(x: Tensor) -> bool:
    return x.constant is not None and not x.constant.astype(FLOAT32).any()


def _encode(
    steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True
) -> Tensor:
    """The codes nearest to `steps` of the scale, counted from the zero point."""
    is_float = kind(dtype) == "f"
    codes = steps.widen() if is_float else steps.widen().map("round")
    if zero_point is not None and not _is_zero(zero_point):
        codes += zero_point.astype(FLOAT32)
    if not is_float:
        limits = np.iinfo(dtype)
        codes = codes.map("clip", limits.min, limits.max)
    elif saturate:
        codes = codes.map("clip", *finite_range(dtype))
    return codes.astype(dtype)


def _division_dtype(precision: int, scale: Tensor) -> DType:
    # Imported late, so that listing the passes does not load `onnx`.
    from onnx import helper

    dtype = helper.tensor_dtype_to_np_dtype(precision) if precision else scale.dtype
    if not on_tiles(dtype) or kind(dtype) != "f":
        raise NotImplementedError(f"the tiles cannot quantise with the precision of {dtype}")
    return dtype


@rule("QuantizeLinear")
def quantise(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
    site: Site,
) -> Tensor:
    dtype = _division_dtype(precision, scale)
    steps = x.astype(dtype).map("strict_div", _spread(scale.astype(dtype), x, axis, block_size))
    zero = None if zero_point is None else _spread(zero_point, x, axis, block_size)
    return _encode(steps, zero, site.result.dtype, bool(saturate))


@rule("DequantizeLinear")
def dequantise(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    site: Site,
) -> Tensor:
    zero = None if zero_point is None else _spread(zero_point, x, axis, block_size)
    factor = _spread(scale.widen(), x, axis, block_size)
    return (_centred(x, zero).astype(FLOAT32) * factor).astype(site.result.dtype)


@rule("DynamicQuantizeLinear")
def quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each operation is onnxruntime's, in its order: one step of difference spreads far."""
    low, high = x.min().minimum(0), x.max().maximum(0)
    scale = high.equal(low).where(1, (high - low).map("strict_div", _UINT8_STEPS))
    uint8 = np.dtype(np.uint8)
    zero_point = _encode(-low.map("strict_div", scale), None, uint8)
    return _encode(x.map("strict_div", scale), zero_point, uint8), scale, zero_point


def _per_line(parameter: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """A parameter of a whole matrix, of its rows (`axis` is -2) or of its columns (-1)."""
    if parameter.rank < 2 or parameter.size == 1:
        return _along(parameter, matrix, axis)
    summed = -3 - axis
    require(
        parameter.rank <= matrix.rank and parameter.shape[summed] == 1,
        f"a scale or zero point of {list(parameter.shape)} does not suit {list(matrix.shape)}: "
        "it must be the same along the axis that is summed",
    )
    return parameter


@rule("MatMulInteger")
def integer_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    """Sums in float32, which the matrix engine takes, over runs too short for it to round."""
    lhs = _centred(a, None if a_zero is None else _per_line(a_zero, a, -2))
    rhs = _centred(b, None if b_zero is None else _per_line(b_zero, b, -1))
    if FLOAT32 in (lhs.dtype, rhs.dtype):
        return lhs.astype(FLOAT32) @ rhs.astype(FLOAT32)
    run = _EXACT_IN_FLOAT32 // (_reach(a, a_zero) * _reach(b, b_zero))
    cuts = [slice(start, start + run) for start in range(0, a.shape[-1], run)]
    if not 0 < len(cuts) <= _MOST_RUNS:
        return lhs @ rhs
    summed = max(b.rank - 2, 0)
    sums = (lhs[..., cut].astype(FLOAT32) @ rhs.along(summed, cut).astype(FLOAT32) for cut in cuts)
    return reduce(Tensor.__add__, (part.astype(INT32) for part in sums))


def _reach(codes: Tensor, zero_point: Tensor | None) -> int:
    """A bound on the magnitude of `codes - zero_point`."""
    limits = np.iinfo(codes.dtype)
    if zero_point is None or _is_zero(zero_point):
        return max(limits.max, -limits.min)
    return limits.max - limits.min


@rule("ConvInteger")
def integer_conv(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    weights_zero: Tensor | None = None,
    **window: Any,
) -> Tensor:
    """The border is added after the zero point is taken away, so it stands for a real zero."""
    return conv(
        _centred(x, None if x_zero is None else _along(x_zero, x, 1)),
        _centred(weights, None if weights_zero is None else _along(weights_zero, weights, 0)),
        **window,
    )


def _requantise(sums: Tensor, sum_scale: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Multiplies once, by the ratio of the scales, as onnxruntime does."""
    steps = sums.astype(FLOAT32) * sum_scale.map("strict_div", scale.widen())
    return _encode(steps, zero_point, zero_point.dtype)


@rule("QLinearMatMul")
def quantised_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    *,
    site: Site,
) -> Tensor:
    a, b = a[None] if a.rank == 1 else a, b[:, None] if b.rank == 1 else b
    sums = integer_matmul(a, b, a_zero, b_zero)
    sum_scale = _per_line(a_scale, a, -2).widen() * _per_line(b_scale, b, -1).widen()
    require(scale.size == zero_point.size == 1, "the result takes one scale and one zero point")
    codes = _requantise(sums, sum_scale, scale.reshape(), zero_point.reshape())
    return codes.reshape(*site.result.shape)


@rule("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    require(x_scale.size == 1, "the input takes one scale")
    sums = integer_conv(x, weights, x_zero, weights_zero, bias=bias, **window)
    sum_scale = x_scale.reshape() * _along(weights_scale, sums, 1)
    return _requantise(sums, sum_scale, _along(scale, sums, 1), _along(zero_point, sums, 1))
