"""Scaled dot-product attention, spelled as the passes recognise it."""

import math

from ...onnx_io.builder import Value
from ...target.dtypes import BOOL
from ..table import NoTranslationError, Site, expand, move_axis, positions, translates
from .random import dropout


def _for_heads(x: Value, heads: int) -> Value:
    """Returns keys or values with each of their heads repeated for a group of query heads."""
    *batch, own, length, width = x.shape
    if own == heads:
        return x
    repeated = expand(x.unsqueeze(-3), (*batch, own, heads // own, length, width))
    return repeated.reshape(*batch, heads, length, width)


@translates("scaled_dot_product_attention")
def attention(
    b: Site,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    """Returns the attended values, which are zeros for a query that may see no key."""
    if 0 in key.shape:
        raise NoTranslationError
    if enable_gqa:
        key, value = (_for_heads(x, query.size(-3)) for x in (key, value))
    scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
    scores = b.op("MatMul", query if scale == 1 else query * scale, move_axis(key, -1, -2))
    mask, sees_any = attn_mask, None
    if is_causal:
        sees = positions(b, scores.shape, -1) <= positions(b, scores.shape, -2)
        mask = (
            sees
            if mask is None
            else sees & mask
            if mask.dtype == BOOL
            else sees.where(mask, -math.inf)
        )
    if mask is not None and attn_mask is not None:
        # A row that is hidden throughout is left open, so that no NaN arises in either direction.
        is_bool = mask.dtype == BOOL
        sees_any = b.reduce("ReduceMax", mask if is_bool else b.detach(mask), [-1])
        sees_any = sees_any if is_bool else ~sees_any.equal(-math.inf)
        mask = mask.equal(sees_any) if is_bool else sees_any.where(mask, 0)
    if mask is not None:
        open_, closed = (b.tensor(x, scores.dtype) for x in (0, -math.inf))
        scores += mask.where(open_, closed) if mask.dtype == BOOL else mask.cast(scores.dtype)
    weights = dropout(b, b.op("Softmax", scores, axis=-1), dropout_p, True)[0]
    attended = b.op("MatMul", weights, value)
    return attended if sees_any is None else sees_any.where(attended, 0)
