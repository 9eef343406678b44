"""Quantisers, and products of quantised tensors.

Codes are widened at run time, so that a weight is stored as narrow as the model has it.
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from ...dialects.base import require
from ...dialects.ipu import CastOp, ClipOp, GatherOp, MaxOp, MinOp, SurrogateOp, Tensor, ViewOp
from ...errors import UnsupportedOnTilesError
from ...target.dtypes import FLOAT32, INT32, DType, finite_range, kind, on_tiles
from .linear import conv
from .packing import unpacked
from .registry import RuleContext, rule

_UINT8_STEPS = 255
_EXACT_IN_FLOAT32 = 2**24
_FEW_ELEMENTS = 4096
_MAX_CHUNKS = 16
"""The most float32 products that an integer product is cut into. Beyond it, int32 is used."""
_KEEPS_CODES = (ViewOp, GatherOp, CastOp, ClipOp, MaxOp, MinOp)


def _per_axis(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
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


def _per_block(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point shaped to broadcast against `x`, with each repeated over its block."""
    require(block_size >= 0, f"block_size is {block_size}, and cannot be negative")
    if not block_size or parameter.size == 1:
        return _per_axis(parameter, x, axis)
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


def _steps(codes: Tensor, zero_point: Tensor | None = None) -> Tensor:
    """`codes - zero_point` as float32, in which that is exact for codes of up to 16 bits."""
    return _centred(codes if codes.dtype == INT32 else codes.astype(FLOAT32), zero_point).astype(
        FLOAT32
    )


def _is_zero(x: Tensor) -> bool:
    return x.constant is not None and not x.constant.astype(FLOAT32).any()


def _encode(
    steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True
) -> Tensor:
    """The codes nearest to `steps` of the scale, counted from the zero point.

    The gradient passes straight through the rounding, and stops at codes that are out of range.
    """
    is_float, codes = kind(dtype) == "f", steps.widen()
    if not is_float:
        codes = codes.map("round").with_gradient_of(codes)
    if zero_point is not None and not _is_zero(zero_point):
        codes += zero_point.astype(FLOAT32)
    if not is_float:
        limits = np.iinfo(dtype)
        codes = codes.map("clip", limits.min, limits.max)
    elif saturate:
        codes = codes.map("clip", *finite_range(dtype))
    return codes.with_gradient_of(codes).astype(dtype)  # the marker is what `_as_floats` looks for


def _as_floats(codes: Tensor) -> Tensor | None:
    """The float codes that `encode` cast to `codes`, or None if they come from elsewhere.

    Integers have no gradient, so a dequantiser hands its own to these. They may have been moved,
    cast or clipped to a narrower range on the way.
    """
    graph, op = codes.builder, codes.value.owner
    if isinstance(op, SurrogateOp) and op.input is op.stand_in:
        return codes
    if not isinstance(op, _KEEPS_CODES):
        return None
    operands = [graph.tensor(value) for value in op.operands]
    if (found := _as_floats(operands[0])) is None or isinstance(op, CastOp):
        return found
    others = operands[1:] if isinstance(op, GatherOp) else [x.astype(FLOAT32) for x in operands[1:]]
    return graph.op(type(op), found, *others, **op.settings())


def _division_dtype(precision: int, scale: Tensor) -> DType:
    # Imported late, so that listing the passes does not load `onnx`.
    from onnx import helper

    dtype = helper.tensor_dtype_to_np_dtype(precision) if precision else scale.dtype
    if not on_tiles(dtype) or kind(dtype) != "f":
        raise UnsupportedOnTilesError(f"the tiles cannot quantise with the precision of {dtype}")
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
    site: RuleContext,
) -> Tensor:
    dtype = _division_dtype(precision, scale)
    steps = x.astype(dtype).map("strict_div", _per_block(scale.astype(dtype), x, axis, block_size))
    zero = None if zero_point is None else _per_block(zero_point, x, axis, block_size)
    return _encode(steps, zero, site.result.dtype, bool(saturate))


def _dequantised(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, axis: int = 1, block_size: int = 0
) -> Tensor:
    """The float32 values of the codes `x`. Constants may have a type under 8 bits."""
    shape, floats, within_block = x.shape, _as_floats(x), None
    zero_point = None if zero_point is None or _is_zero(zero_point) else unpacked(zero_point)
    given = [scale.widen()] if zero_point is None else [scale.widen(), zero_point]
    factor, *zero = (_per_block(parameter, x, axis, block_size) for parameter in given)
    if block_size and factor.rank and shape[axis] % block_size == 0:
        # With an axis for the blocks, the parameters broadcast, and need not be repeated.
        axis = x.axis(axis)
        x = x.reshape(*shape[:axis], -1, block_size, *shape[axis + 1 :])
        within_block = axis + 1
        blocks = (*x.shape[: axis + 1], 1, *x.shape[axis + 2 :])
        factor, *zero = (p.reshape(*blocks) if p.size > 1 else p.reshape() for p in given)
    steps = _steps(unpacked(x, within_block), *zero)
    if floats is not None:
        steps = steps.with_gradient_of(floats.reshape(*x.shape))
    return (steps * factor).reshape(*shape)


@rule("DequantizeLinear")
def dequantise(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    site: RuleContext,
) -> Tensor:
    return _dequantised(x, scale, zero_point, axis, block_size).astype(site.result.dtype)


def _extreme(x: Tensor, combiner: str) -> Tensor:
    """The min or max of `x`. Rows go first, so that no tile hears from all the others."""
    if math.prod(x.shape[:-1]) > 1 and x.size > _FEW_ELEMENTS:
        x = x.reduce(combiner, -1, keepdims=True)
    return x.reduce(combiner)


@rule("DynamicQuantizeLinear")
def quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`x` as uint8 codes, with their scale and zero point.

    The operations are onnxruntime's, in its order, since a code that is off by one spreads far.
    """
    least = _extreme(x, "min")
    low, high = least.minimum(0), _extreme(x, "max").maximum(0)
    scale = high.equal(low).where(1, (high - low).map("strict_div", _UINT8_STEPS)).detach()
    uint8 = np.dtype(np.uint8)
    # The code's clip stands in for `low`, which so has one reader and needs no vertex of its own.
    zero_point = _encode(-least.map("strict_div", scale), None, uint8)
    return _encode(x.map("strict_div", scale), zero_point, uint8), scale, zero_point


def _per_line(parameter: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """A scale or zero point, shaped for a whole matrix, its rows (`axis` -2) or columns (-1)."""
    if parameter.rank < 2 or parameter.size == 1:
        return _per_axis(parameter, matrix, axis)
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
    """The product of two quantised matrices, less their zero points.

    The matrix engine takes only floats, so the sum is cut into chunks that are exact in float32.
    """
    a_zero = None if a_zero is None else _per_line(a_zero, a, -2)
    b_zero = None if b_zero is None else _per_line(b_zero, b, -1)
    if "f" in (kind(a.dtype), kind(b.dtype)):
        return _steps(a, a_zero) @ _steps(b, b_zero)
    depth, summed = a.shape[-1], max(b.rank - 2, 0)
    chunk = _EXACT_IN_FLOAT32 // (_max_magnitude(a, a_zero) * _max_magnitude(b, b_zero))
    if 0 < chunk < depth and _max_sum(a, b, b_zero) <= _EXACT_IN_FLOAT32:
        chunk = depth
    if not 0 < depth <= chunk * _MAX_CHUNKS:
        return _centred(a, a_zero) @ _centred(b, b_zero)
    lhs, rhs = _steps(a, a_zero), _steps(b, b_zero)
    cuts = [slice(start, start + chunk) for start in range(0, depth, chunk)]
    sums = (lhs[..., cut] @ rhs.along(summed, cut) for cut in cuts)
    return reduce(Tensor.__add__, (part.astype(INT32) for part in sums))


def _max_sum(a: Tensor, b: Tensor, b_zero: Tensor | None) -> float:
    """A bound on any sum of some of a product's terms, or infinity unless `b` is constant.

    The centred codes of `a` lie in a range that holds zero. So a sum is at most that range's width
    times the total of a column's positive weights, or of its negative ones.
    """
    codes, zero = b.constant, 0 if b_zero is None else b_zero.constant
    if codes is None or zero is None:
        return np.inf
    weights, limits = codes.astype(INT32) - zero, np.iinfo(a.dtype)
    totals = (np.maximum(w, 0).sum(max(b.rank - 2, 0), np.int64) for w in (weights, -weights))
    return (limits.max - limits.min) * max(int(total.max(initial=0)) for total in totals)


def _max_magnitude(codes: Tensor, zero_point: Tensor | None) -> int:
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
    """The convolution of quantised tensors. Padding follows centring, so it is a real zero."""
    return conv(
        _centred(x, None if x_zero is None else _per_axis(x_zero, x, 1)),
        _centred(weights, None if weights_zero is None else _per_axis(weights_zero, weights, 0)),
        **window,
    )


def _requantise(sums: Tensor, sum_scale: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """The codes of `sums` at a new scale. As in onnxruntime, they are multiplied only once."""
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
    site: RuleContext,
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
    sum_scale = x_scale.reshape() * _per_axis(weights_scale, sums, 1)
    return _requantise(sums, sum_scale, _per_axis(scale, sums, 1), _per_axis(zero_point, sums, 1))
