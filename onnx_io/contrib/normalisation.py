"""onnxruntime's normalisations, some of which first add up a residual or embeddings."""

import numpy as np

from ...dialects.base import require
from ...target.dtypes import FLOAT32
from ..builder import Builder, Value, plus
from .positions import rows_at
from .table import contrib_op

_Outputs = list[Value | None]


def _layer_norm(
    b: Builder, x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float
) -> _Outputs:
    """The result, in the type of `scale`, then the mean and the factor if they are wanted."""
    count = 3 if b.wants(1) or b.wants(2) else 1
    operands = _of_one_type(x, scale, bias)
    y, *statistics = b.results(count, "LayerNormalization", *operands, axis=axis, epsilon=epsilon)
    return [y.cast(scale.dtype), *(statistics or [None, None])]


def _rms_norm(
    b: Builder, x: Value, scale: Value, axis: int, epsilon: float, with_factor: bool
) -> _Outputs:
    """The result, in the type of `scale`, and if asked for, the factor that normalises `x`."""
    y = b.op("RMSNormalization", *_of_one_type(x, scale), axis=axis, epsilon=epsilon)
    if not with_factor:
        return [y.cast(scale.dtype), None]
    wide = x.widen()
    mean = b.op("ReduceMean", wide * wide, b.ints(*range(axis % x.rank, x.rank)))
    return [y.cast(scale.dtype), b.op("Reciprocal", b.op("Sqrt", mean + epsilon)).cast(FLOAT32)]


def _of_one_type(*values: Value | None) -> _Outputs:
    """`values` in the widest of their types, as onnxruntime lets data and weights differ."""
    dtypes = {value.dtype for value in values if value}
    widest = max(dtypes if len(dtypes) == 1 else {FLOAT32, *dtypes}, key=lambda t: t.itemsize)
    return [value and value.cast(widest) for value in values]


@contrib_op("LayerNormalization", "X Scale B?", "Y Mean? InvStdDev?", domain="")
def layer_norm_before_opset_17(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> _Outputs:
    return _layer_norm(b, x, scale, bias, axis, epsilon)


@contrib_op("SimplifiedLayerNormalization", "X scale", "Y inv_std_var?", domain="")
def simplified_layer_norm(
    b: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> _Outputs:
    return _rms_norm(b, x, scale, axis, epsilon, b.wants(1))


_SKIP_OUTPUTS = "output mean? inv_std_var? input_skip_bias_sum?"


@contrib_op("SkipLayerNormalization", "input skip gamma beta? bias?", _SKIP_OUTPUTS)
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-12,
) -> _Outputs:
    total = plus(x, bias) + skip
    return [*_layer_norm(b, total, gamma, beta, -1, epsilon), total]


@contrib_op("SkipSimplifiedLayerNormalization", "input skip gamma bias?", _SKIP_OUTPUTS)
def skip_simplified_layer_norm(
    b: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> _Outputs:
    total = plus(x, bias) + skip
    y, factor = _rms_norm(b, total, gamma, -1, epsilon, b.wants(1) or b.wants(2))
    mean = factor and b.op("Expand", b.constant(0, FLOAT32), b.op("Shape", factor))
    return [y, mean, factor, total]


@contrib_op(
    "EmbedLayerNormalization",
    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta "
    "mask? position_ids?",
    "output mask_index? embedding_sum?",
)
def embed_layer_norm(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> _Outputs:
    require(ids.has_shape(None, None), "input_ids must have two axes")
    paired = (segment_ids is None) == (segments is None)
    require(paired, "segment_ids and segment_embedding must come together")
    total = b.op("Gather", words, ids) + rows_at(positions, position_ids, ids.extent(1))
    if segments:
        total += b.op("Gather", segments, segment_ids)
    if mask:
        is_token = b.map("Equal", mask, 1).cast(np.int32)
        lengths = b.op("ReduceSum", is_token, b.ints(1), keepdims=0)
    else:
        lengths = b.op("Expand", b.constant(0, np.int32), b.ints(ids.extent(0)))
    return [b.op("LayerNormalization", total, gamma, beta, epsilon=epsilon), lengths, total]


@contrib_op("GroupNorm", "X gamma beta")
def group_norm(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    require(x.has_shape(None, None, None, None), "X must have four axes")
    require(activation in (0, 1), f"the activation must be 0 or 1, not {activation}")
    image = x.transpose(0, 3, 1, 2) if channels_last else x
    weights = gamma.cast(x.dtype), beta.cast(x.dtype)
    y = b.op("GroupNormalization", image, *weights, num_groups=groups, epsilon=epsilon)
    if activation:
        y *= b.op("Sigmoid", y)
    return y.transpose(0, 2, 3, 1) if channels_last else y
