"""onnxruntime's Attention and MultiHeadAttention, whose masks add a large negative number."""

from collections.abc import Sequence

import numpy as np

from ...dialects.base import require
from ...errors import UnsupportedError
from ...target.dtypes import FLOAT32
from ..builder import Builder, Extent, Value, plus
from .positions import merge_heads, split_heads
from .table import contrib_op

_LOWEST = float(np.finfo(np.float32).min)


def scaled(queries: Value, scale: float) -> Value:
    """`queries` times `scale`, which is 0 for the usual factor.

    ONNX's Attention would scale the keys too, of which a cache has far more.
    """
    if scale:
        return queries * scale
    if isinstance(size := queries.extent(-1), int):
        return queries * max(size, 1) ** -0.5
    return queries / queries.builder.op("Sqrt", size.cast(np.float32)).cast(queries.dtype)


def _is_kept(mask: Value, batch: Extent, keys: Extent) -> Value:
    """Which keys each query may see, as [batch, 1, 1 or queries, keys], from any form of mask."""
    if mask.rank > 3:
        raise UnsupportedError(f"a mask of {mask.rank} axes is not supported")
    if mask.rank > 1:
        fits = mask.has_shape(batch, *[None] * (mask.rank - 2), keys)
        require(fits, f"the mask {mask.ssa.type} does not fit the batch and the keys")
        return (mask > 0).unsqueeze(*range(1, 5 - mask.rank))
    b, count = mask.builder, mask.extent(0)
    if isinstance(count, int) and isinstance(batch, int):
        is_known = count in (batch, 2 * batch, 3 * batch + 2)
        require(is_known, f"a mask of {count} positions does not fit a batch of {batch}")
    places, bounds = b.range(keys).cast(mask.dtype), mask.unsqueeze(1, 2, 3)
    kept = places < bounds.slice(0, 0, batch)
    if isinstance(count, int) and isinstance(batch, int):
        return kept & (places >= bounds.slice(0, batch)) if count == 2 * batch else kept
    # Only the run will tell whether the ends are followed by starts.
    has_starts = b.map("Equal", b.scalar(count), 2 * batch)
    return kept & (places >= has_starts.where(bounds.slice(0, count - batch), 0))


def _attend(
    b: Builder,
    heads: tuple[Value, Value, Value],
    past: Sequence[Value] | None,
    mask: Value | None,
    bias: Value | None,
    causal: int,
    scale: float,
    filter_value: float,
) -> list[Value]:
    """The output, the present keys and values, and the scores if they are output 3 and wanted."""
    q, k, v = heads
    before = past[0].extent(2) if past else 0
    keys = before + k.extent(2)
    causal = causal and q.extent(2) != 1
    added = None
    if mask:
        added = _is_kept(mask, q.extent(0), keys).where(0, b.constant(filter_value, FLOAT32))
    is_narrow = q.dtype != FLOAT32
    if causal and ((added and (is_narrow or filter_value <= _LOWEST)) or b.wants(3)):
        # Here the very number that hides the future shows: a row that is all hidden sees all keys.
        is_past = b.range(keys) <= b.range(q.extent(2)).unsqueeze(1) + before
        added = is_past.where(added or 0, b.constant(_LOWEST, FLOAT32))
        causal = False
    if added and is_narrow:
        # In float16, the penalty would round away the scores of a row that is all hidden.
        if past:
            k, v = (b.op("Concat", *pair, axis=2) for pair in zip(past, (k, v), strict=True))
        products = b.op("MatMul", scaled(q, scale), k.transpose(0, 1, 3, 2))
        scores = products.widen() + plus(added, bias and bias.widen())
        y = b.op("MatMul", b.op("Softmax", scores).cast(q.dtype), v)
        return [merge_heads(y), k, v, scores.cast(q.dtype)]
    y, *rest = b.results(
        4 if b.wants(3) else 3 if past else 1,
        "Attention",
        *(scaled(q, scale), k, v, plus(added, bias) if added else bias, *(past or ())),
        scale=1.0,
        is_causal=int(causal),
        qk_matmul_output_mode=2 if b.wants(3) else None,
    )
    return [merge_heads(y), *(rest or (k, v))]


def _unstack(x: Value, axis: int, count: int) -> list[Value]:
    fits = x.has_shape(*[None] * axis, count, *[None] * (4 - axis))
    require(fits, f"{x.ssa.type} should have five axes, and {count} elements along axis {axis}")
    b = x.builder
    return [b.op("Gather", x, b.constant(index), axis=axis) for index in range(count)]


@contrib_op(
    "Attention",
    "input weights bias? mask_index? past? attention_bias? past_sequence_length!",
    "output present?",
    only={"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0},
)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Value | None]:
    width = weights.size(-1)
    sizes = qkv_hidden_sizes or (width // 3,) * 3
    fits = len(sizes) == 3 and sum(sizes) == width
    require(fits, f"the {width} columns of the weights do not make queries, keys and values")
    projected = plus(b.op("MatMul", x, weights), bias)
    q, k, v = (split_heads(part, num_heads) for part in projected.split(-1, *sizes))
    if mask and mask.rank == 2 and mask.extent(1) == 1:
        mask = None  # It adds the same to each score of a row.
    cache = _unstack(past, 0, 2) if past else None
    y, *present = _attend(
        b, (q, k, v), cache, mask, attention_bias, unidirectional, scale, mask_filter_value
    )
    return [y, b.op("Concat", *(p.unsqueeze(0) for p in present), axis=0) if b.wants(1) else None]


@contrib_op(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? "
    "past_sequence_length! cache_indirection!",
    "output present_key? present_value? qk?",
)
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    mask: Value | None,
    attention_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    if key and value:
        parts = [query, key, value]
    else:
        packed = key or query
        require(value is None and packed.rank == 5, "a key or a value is missing, and not packed")
        unpacked = _unstack(packed.transpose(0, 2, 1, 3, 4), 3, 2 if key else 3)
        parts = [query, *map(merge_heads, unpacked)][-3:]
    if bias:
        hidden = parts[0].extent(-1)
        biases = bias.split(0, hidden, hidden, bias.extent(0) - 2 * hidden)
        # Keys and values that come in heads are from a cache, and have had their bias.
        parts = [x if x.rank == 4 else x + own for x, own in zip(parts, biases, strict=True)]
    q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in parts)
    require((past_key is None) == (past_value is None), "past_key and past_value come together")
    past = (past_key, past_value) if past_key and past_value else None
    return _attend(
        b, (q, k, v), past, mask, attention_bias, unidirectional, scale, mask_filter_value
    )
