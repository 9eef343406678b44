"""Arithmetic and casts that `onnx.reference` lacks, or computes slowly or with too few digits."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ..dialects import onnx
from ..target.dtypes import Array, finite_range, kind
from .standard import computes

_STRING = 8
"""The code of strings in `TensorProto.DataType`."""


_AS_IN_NUMPY: dict[type[onnx.OnnxOp], Callable[..., Any]] = {
    onnx.AddOp: np.add,
    onnx.AndOp: np.logical_and,
    onnx.EqualOp: np.equal,
    onnx.GreaterOp: np.greater,
    onnx.GreaterOrEqualOp: np.greater_equal,
    onnx.LessOp: np.less,
    onnx.LessOrEqualOp: np.less_equal,
    onnx.MulOp: np.multiply,
    onnx.NotOp: np.logical_not,
    onnx.OrOp: np.logical_or,
    onnx.SubOp: np.subtract,
    onnx.WhereOp: np.where,
}
"""The ops of shape arithmetic and masks, around which the reference's checks cost the most."""


@computes(*_AS_IN_NUMPY)
def _as_in_numpy(op: onnx.OnnxOp, *operands: Array) -> Any:
    return _AS_IN_NUMPY[type(op)](*operands)


@computes(onnx.CastLikeOp)
def _cast_like(op: onnx.CastLikeOp, x: Array, like: Array) -> Array:
    if kind(like.dtype) == "s":
        return _to_strings(op, x)
    code = import_module("onnx.helper").np_dtype_to_tensor_dtype(like.dtype)
    cast = import_module("onnx.reference.ops.op_cast").cast_to
    return cast(x, code, op.saturate.data, op.round_mode.data)


@computes(onnx.DivOp)
def _divide(op: onnx.DivOp, left: Array, right: Array) -> Array:
    """Divides. Integers round towards zero, and never pass through floats."""
    if kind(left.dtype) not in "iu":
        return left / right
    if not right.all():
        raise ZeroDivisionError("integer division by zero")
    return (left - np.fmod(left, right)) // right


@computes(onnx.ClipOp)
def _clip(op: onnx.ClipOp, x: Array, low: Any = None, high: Any = None) -> Any:
    """Clips. An omitted bound is the type's finite limit, so it clips an infinity."""
    lowest, highest = np.array(finite_range(x.dtype), x.dtype)
    raised = np.maximum(x, lowest if low is None else low.reshape(()))
    return np.minimum(raised, highest if high is None else high.reshape(()))


@computes(onnx.ErfOp)
def _erf(op: onnx.ErfOp, x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


@computes(onnx.SoftplusOp)
def _softplus(op: onnx.SoftplusOp, x: Array) -> Any:
    return np.logaddexp(x, 0)


@computes(onnx.SoftsignOp)
def _softsign(op: onnx.SoftsignOp, x: Array) -> Any:
    return x / (1 + np.abs(x))


@computes(onnx.PowOp)
def _power(op: onnx.PowOp, base: Array, exponent: Array) -> Any:
    """Raises to a power. Negative powers of integers, which numpy rejects, round towards zero."""
    if kind(base.dtype) == "f" or kind(exponent.dtype) == "f":
        return np.power(base, exponent)
    whole = np.power(base.astype(np.int64), np.abs(exponent.astype(np.int64)))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


@computes(onnx.DynamicQuantizeLinearOp)
def _dynamic_quantize(op: onnx.DynamicQuantizeLinearOp, x: Array) -> tuple[Any, Any, Any]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 if high != low else np.float32(1)
    zero = np.rint(np.clip(-low / scale, 0, 255))
    return np.clip(np.rint(x / scale) + zero, 0, 255), scale, zero


def _reduced_axes(op: onnx.OnnxOp, x: Array, axes: Array | None) -> tuple[int, ...]:
    chosen: tuple[int, ...] = () if axes is None else tuple(axes.ravel().tolist())
    return chosen if chosen or op.settings()["noop_with_empty_axes"] else tuple(range(x.ndim))


@computes(onnx.CumSumOp, onnx.CumProdOp)
def _cumulate(op: onnx.CumSumOp | onnx.CumProdOp, x: Array, axis: Array) -> Array:
    """Makes running totals. As in onnxruntime, `axis` may be a vector of one."""
    combine = np.add if isinstance(op, onnx.CumSumOp) else np.multiply
    order = slice(None, None, -1 if op.reverse.data else 1)
    totals = combine.accumulate(np.moveaxis(x, axis.item(), 0)[order], dtype=x.dtype)
    if op.exclusive.data:
        totals = np.concatenate([np.full_like(totals[:1], combine.identity), totals[:-1]])
    return np.moveaxis(totals[order], 0, axis.item())


@computes(onnx.ReduceMeanOp)
def _mean(op: onnx.ReduceMeanOp, x: Array, axes: Array | None = None) -> Any:
    """Averages. The mean of nothing, which ONNX leaves undefined, is 0 as in onnxruntime."""
    chosen = _reduced_axes(op, x, axes)
    total = x.sum(chosen, keepdims=bool(op.keepdims.data))
    count = max(math.prod(x.shape[axis] for axis in chosen), 1)
    return total / count if kind(x.dtype) == "f" else (total - np.fmod(total, count)) // count


@computes(onnx.ReduceLogSumExpOp)
def _log_sum_exp(op: onnx.ReduceLogSumExpOp, x: Array, axes: Array | None = None) -> Any:
    chosen = _reduced_axes(op, x, axes)
    return np.logaddexp.reduce(x.astype(np.float64), chosen, keepdims=bool(op.keepdims.data))


@computes(onnx.CastOp, when=lambda op: op.to.data == _STRING)
def _to_strings(op: onnx.OnnxOp, x: Array) -> Array:
    """Casts to strings as onnxruntime spells them: `1` for 1.0 and for true, `INF` and `NaN`."""
    if kind(x.dtype) == "f":
        texts = [f"{v:.8g}".replace("inf", "INF").replace("nan", "NaN") for v in map(float, x.flat)]
        return np.array(texts, object).reshape(x.shape)
    return (x.astype(np.uint8) if kind(x.dtype) == "b" else x).astype(str)
