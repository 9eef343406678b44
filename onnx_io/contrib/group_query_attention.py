"""onnxruntime's GroupQueryAttention: causal attention over a cache that each row fills in part."""

import math

from xdsl.dialects.builtin import DYNAMIC_INDEX

from ...dialects.base import require
from ...dialects.onnx.types import shape_of
from ...errors import UnsupportedError
from ...target.dtypes import INT64
from ..builder import Builder, Extent, Value
from .attention import scaled
from .positions import merge_heads, rotate, rows_at, split_heads
from .table import contrib_op


@contrib_op(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? "
    "position_ids? attention_bias? head_sink? k_scale! v_scale! q_norm_weight! k_norm_weight! "
    "query_seqlens?",
    "output present_key? present_value? output_qk!",
    only={
        "qk_output": 0,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "kv_cache_bit_width": 0,
    },
)
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None,
    sin: Value | None,
    position_ids: Value | None,
    bias: Value | None,
    sinks: Value | None,
    query_lengths: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_norm_epsilon: float = 1e-6,
) -> list[Value]:
    require(causal or local_window_size < 0, "a local window needs causal attention")
    require(local_window_size != 0, "a local window cannot be empty")
    require((past_key is None) == (past_value is None), "past_key and past_value come together")
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    length, held = q.extent(2), past_key.extent(2) if past_key else 0
    total = _total(total_length) if past_key else k.extent(2)
    # `ends` counts the tokens of each row after this step, and `starts` those before it.
    ends = last_positions.reshape(-1) + 1
    require(ends.has_shape(q.extent(0)), "seqlens_k must have one value for each row of the batch")
    is_prompt = total == length and query_lengths is None
    starts = None if is_prompt else b.map("Max", ends - (query_lengths or _like(ends, length)), 0)

    if do_rotary:
        require(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache")
        positions = starts and starts.unsqueeze(1) + _like(ends, b.range(length))
        if position_ids:
            positions = _given_positions(position_ids, length, None if query_lengths else total)
        angles = [rows_at(table, positions, length) for table in (cos, sin) if table]
        q = rotate(q, *angles, interleaved=rotary_interleaved)
        k = k if k.extent(2) == 0 else rotate(k, *angles, interleaved=rotary_interleaved)

    # The present is as long as the past, or as the total if that is more.
    stated = None if isinstance(total, int) else _declared_capacity(b)
    capacity = stated or b.maximum(held, total)
    room = capacity if isinstance(capacity, int) else held + k.extent(2)
    evicted = None
    if sliding_window_cache and past_key:
        capacity = past_key.size(2)
        require(0 < local_window_size <= capacity, "a windowed cache must hold the local window")
        if not (isinstance(total, int) and total <= capacity):
            if k.extent(2) == 0:
                raise UnsupportedError("a windowed cache that evicts needs new keys")
            # From here on, tokens count from the first that the past still holds.
            gone = _evicted(starts or ends * 0, capacity, local_window_size)
            evicted = _evicted(ends, capacity, local_window_size) - gone
            starts, ends = starts and starts - gone, ends - gone
            room = total = capacity + length
            bias = bias and _window(bias, 3, gone, room)
    written = ends if k.extent(2) == 0 else starts
    keys, values = _append(past_key, k, written, room), _append(past_value, v, written, room)

    if written is not None:
        used = total if isinstance(total, int) else room
        k, v = _resized(keys, 2, used), _resized(values, 2, used)
    if smooth_softmax == 1 and sinks is None:
        sinks = b.constant([0] * num_heads, q.dtype)
    window = local_window_size if causal else None
    y = _attend(b, scaled(q, scale), k, v, starts, ends, window, bias, sinks, softcap)
    if evicted:
        keys, values = (_window(x, 2, evicted, capacity) for x in (keys, values))
    return [merge_heads(y), _resized(keys, 2, capacity), _resized(values, 2, capacity)]


def _evicted(tokens: Value, capacity: int, window: int) -> Value:
    """How many of so many tokens have left a windowed cache. When full, it keeps only a window."""
    step = capacity - window + 1
    return tokens.builder.map("Max", tokens - window, 0) // step * step


def _window(x: Value, axis: int, starts: Value, length: Extent) -> Value:
    """`length` places of an axis of `x`, from each row's start. The last repeats past the end."""
    b, others = x.builder, [n for n in (1, 2, 3) if n != axis]
    places = starts.cast(INT64).unsqueeze(1) + b.range(length)
    places = b.map("Min", places, x.extent(axis) - 1).unsqueeze(*others)
    x = b.op("Expand", x, b.ints(starts.extent(0), 1, 1, 1))
    shape = b.ints(*(length if n == axis else x.extent(n) for n in range(4)))
    return b.op("GatherElements", x, b.op("Expand", places, shape), axis=axis)


def _heads(
    query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int
) -> list[Value]:
    """The queries, keys and values, each as [batch, heads, length, size]."""
    divides = kv_heads > 0 and heads % kv_heads == 0
    require(divides, f"{heads} heads do not make groups for {kv_heads} heads of keys")
    if key and value:
        return [split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)]
    require(key is None and value is None, "key and value come together")
    return split_heads(query, heads + 2 * kv_heads).split(1, heads, kv_heads, kv_heads)


def _total(total_length: Value) -> Extent:
    if (known := total_length.known) is None:
        return total_length.reshape().cast(INT64)
    require(known.size == 1 and known.item() > 0, "total_sequence_length must be a positive number")
    return known.item()


def _given_positions(ids: Value, length: Extent, total: "Extent | None") -> Value:
    """The positions that `ids` stand for. A first prompt counts on from the very first of them."""
    b = ids.builder
    if total is None:
        return ids
    counted = ids.reshape(1, -1).slice(1, 0, 1) + b.range(length)
    if isinstance(total, int) and isinstance(length, int):
        return counted if total == length else ids
    return b.map("Equal", total, length).where(counted, ids)


def _declared_capacity(b: Builder) -> int | None:
    """The length that the model states for the present keys, if it does."""
    shape = shape_of(b.declared[1]) if len(b.declared) > 1 else None
    return shape[2] if shape and len(shape) == 4 and shape[2] != DYNAMIC_INDEX else None


def _like(counts: Value, extent: Extent) -> Value:
    """`extent` in the type of `counts`, whose int32 is cheaper on the tiles than int64."""
    return counts.builder.scalar(extent).cast(counts.dtype)


def _resized(x: Value, axis: int, length: Extent) -> Value:
    """`x` with one axis cut to `length`, or padded to it with zeros."""
    b, extent = x.builder, x.extent(axis)
    if extent == length:
        return x
    return b.op("Pad", x, b.ints(0, length - extent), None, b.ints(axis))


def _append(past: Value | None, new: Value, starts: Value | None, room: Extent) -> Value:
    """A cache of length `room`, whose rows hold `starts` past tokens, the new ones, and zeros."""
    b = new.builder
    if past:
        fits = past.has_shape(new.extent(0), new.extent(1), None, new.extent(3))
        require(fits, f"the past {past.ssa.type} does not fit new heads of {new.ssa.type}")
    if starts is None:
        return _resized(new, 2, room)
    if past is None:
        past = new.slice(2, 0, 0)
    is_valid = _like(starts, b.range(room)).unsqueeze(1) < starts.unsqueeze(1, 2, 3)
    cache = is_valid.where(_resized(past, 2, room), 0)
    if new.extent(2) == 0:
        return cache
    return b.op("TensorScatter", cache, new, starts.cast(INT64), axis=2)


def _attend(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    starts: Value | None,
    ends: Value,
    window: int | None,
    bias: Value | None,
    sinks: Value | None,
    softcap: float,
) -> Value:
    """Attention to the keys before `ends`, by queries whose positions count from `starts`.

    `window` is how many keys a query sees up to its own: -1 for all, and None for later ones too.
    """
    batch, heads, length, keys = q.extent(0), q.extent(1), q.extent(2), k.extent(2)
    places = _like(ends, b.range(keys))
    visible = places < ends.unsqueeze(1, 2, 3)
    bias = bias and _resized(bias, 3, keys)
    settings = {"scale": 1.0, "softcap": max(softcap, 0.0)}

    own = _like(ends, b.range(length)).unsqueeze(1)
    own = own + starts.unsqueeze(1, 2, 3) if starts else own
    if window is not None and window > 0 and not (isinstance(keys, int) and keys <= window):
        # The padding after a prompt has the window of its last token.
        visible &= places > b.map("Min", own, ends.unsqueeze(1, 2, 3) - 1) - window
    is_causal = window is not None and length != 1
    if is_causal and sinks:
        visible &= places <= own
    mask = visible.where(bias, -math.inf) if bias else visible
    if sinks:
        # A sink is the score of one more key, whose value is zero.
        mask = mask if bias else visible.where(b.constant(0, q.dtype), -math.inf)
        is_sink = b.map("Equal", b.range(keys + 1), keys)
        mask = is_sink.where(sinks.reshape(heads, 1, 1), _resized(mask, 3, keys + 1))
        k, v = _resized(k, 2, keys + 1), _resized(v, 2, keys + 1)
    elif is_causal:
        filled = starts and starts.cast(INT64) + length
        return b.op("Attention", q, k, v, mask, None, None, filled, is_causal=1, **settings)
    if length != 1:
        return b.op("Attention", q, k, v, mask, **settings)
    # The heads of a group act as the queries of one head, so that its keys are not repeated.
    groups = k.extent(1), heads // k.extent(1)
    if bias or sinks:
        mask = b.op("Expand", mask, b.ints(heads, 1, 1)).reshape(batch, *groups, mask.extent(3))
    y = b.op("Attention", q.reshape(batch, *groups, q.extent(3)), k, v, mask, **settings)
    return y.reshape(batch, heads, 1, v.extent(3))
