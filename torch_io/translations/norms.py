"""The normalisations. Their statistics are spelled out only for a backward pass that reads them."""

import math
from collections.abc import Sequence

import numpy as np

from ...onnx_io.builder import Value
from ...target.dtypes import DType
from ..table import Site, move_axis, reshape, translates


def _or_filled(
    b: Site, given: Value | None, fill: int, shape: Sequence[int], dtype: DType
) -> Value:
    return b.constant(np.full(shape, fill), dtype) if given is None else given.cast(dtype)


def _statistics(b: Site, x: Value, axes: Sequence[int], eps: float) -> list[Value | None]:
    """Returns the mean and the reciprocal of the deviation, as the second and the third result."""
    if not (b.wants(1) or b.wants(2)):
        return [None, None]
    mean = b.reduce("ReduceMean", x := x.widen(), axes)
    spread = b.reduce("ReduceMean", (x - mean) * (x - mean), axes) + eps
    return [reshape(y, b.spec(1).shape) for y in (mean, b.op("Reciprocal", b.op("Sqrt", spread)))]


def _in_common_type(x: Value, weight: Value | None) -> Value:
    """Returns `x`, in float32 if its weights are, as they may be under autocast."""
    return x.widen() if weight and weight.dtype != x.dtype else x


@translates("native_layer_norm")
def layer_norm(
    b: Site,
    x: Value,
    normalized_shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[Value | None]:
    x, axis = _in_common_type(x, weight or bias), x.rank - len(normalized_shape)
    scale = _or_filled(b, weight, 1, normalized_shape, x.dtype)
    y = b.op("LayerNormalization", x, scale, bias, axis=axis, epsilon=eps)
    return [y, *_statistics(b, x, range(axis, x.rank), eps)]


@translates("rms_norm")
def rms_norm(
    b: Site, x: Value, normalized_shape: Sequence[int], weight: Value | None, eps: float | None
) -> Value:
    x, axis = _in_common_type(x, weight), x.rank - len(normalized_shape)
    eps = float(np.finfo(x.widen().dtype).eps) if eps is None else eps
    scale = _or_filled(b, weight, 1, normalized_shape, x.dtype)
    return b.op("RMSNormalization", x, scale, axis=axis, epsilon=eps)


@translates("native_group_norm", unused="N C HxW")
def group_norm(
    b: Site, x: Value, weight: Value | None, bias: Value | None, group: int, eps: float
) -> list[Value | None]:
    x = _in_common_type(x, weight or bias)
    scale, shift = (
        _or_filled(b, *pair, x.shape[1:2], x.dtype) for pair in ((weight, 1), (bias, 0))
    )
    y = b.op("GroupNormalization", x, scale, shift, num_groups=group, epsilon=eps)
    return [y, *_statistics(b, x.reshape(x.size(0), group, -1), [2], eps)]


def _standardised(b: Site, x: Value, scale: Value, shift: Value, eps: float) -> Value:
    """Returns a batch norm that keeps no statistics. Of one sample, that is an instance norm."""
    x, (batch, channels, *field) = _in_common_type(x, scale), x.shape
    rows = x if batch == 1 and field else move_axis(x, 1, 0).reshape(1, channels, -1)
    y = b.op("InstanceNormalization", rows, scale, shift, epsilon=eps)
    return y if rows is x else move_axis(y.reshape(channels, batch, *field), 0, 1)


@translates(
    """
    native_batch_norm _native_batch_norm_legit_functional _native_batch_norm_legit.no_stats
    _native_batch_norm_legit_no_training
    """
)
def batch_norm(
    b: Site,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    momentum: float,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
) -> list[Value | None]:
    """Returns the normalised `x`, the batch's statistics, and the next running ones."""
    dtype = (weight or bias or running_mean or x).dtype
    pairs = (weight, 1), (bias, 0), (running_mean, 0), (running_var, 1)
    *affine, mean, variance = (_or_filled(b, *pair, x.shape[1:2], dtype) for pair in pairs)
    if not training:
        y = b.op("BatchNormalization", x, *affine, mean, variance, epsilon=eps)
        return [y, *(b.full(0, *b.spec(n)) for n in (1, 2)), mean, variance]
    axes = [0, *range(2, x.rank)]
    if running_mean is None:
        return [_standardised(b, x, affine[0], affine[1], eps), *_statistics(b, x, axes, eps)]
    # ONNX averages the biased variance, and PyTorch the unbiased one.
    count = math.prod(x.shape) // x.size(1)
    bias_factor = b.tensor((count - 1) / count, dtype)
    operands = x, *affine, mean, variance * bias_factor
    settings = {"epsilon": eps, "momentum": 1 - momentum, "training_mode": 1}
    y, mean, biased = b.results(3, "BatchNormalization", *operands, **settings)
    return [y, *_statistics(b, x, axes, eps), mean, biased / bias_factor]
