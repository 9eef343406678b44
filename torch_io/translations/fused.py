"""The fused kernels and the backward ops that `torch.compile` hands over, in plain ops."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..internals import aten
from ..table import NoTranslationError, spells
from .products import per_axis


def _scores(
    query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: float
) -> Tensor:
    scores = (query.float() * scale) @ key.float().mT
    if is_causal:
        scores = scores.masked_fill(
            ~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf
        )
    return scores if mask is None else scores + mask


def _for_heads(x: Tensor, query: Tensor) -> Tensor:
    return x.repeat_interleave(query.shape[1] // x.shape[1], 1)


def _scale(query: Tensor, given: float | None, dropout_p: float) -> float:
    if dropout_p or query.dtype == torch.float64:
        raise NoTranslationError
    return query.shape[-1] ** -0.5 if given is None else given


@spells("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    scale = _scale(query, scale, dropout_p)
    scores = _scores(query, _for_heads(key, query), is_causal, attn_mask, scale)
    is_blind = scores.amax(-1, keepdim=True) == -math.inf
    weights = torch.where(is_blind, 0, scores.softmax(-1))
    totals = torch.where(is_blind[..., 0], 0, scores.logsumexp(-1))
    return weights @ _for_heads(value, query).float(), totals


@spells("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, ...]:
    scale, g = _scale(query, scale, dropout_p), grad_out.float()
    keys, values = (_for_heads(x, query).float() for x in (key, value))
    weights = (_scores(query, keys, is_causal, attn_mask, scale) - logsumexp[..., None]).exp()
    by_scores = weights * (g @ values.mT - (g * out).sum(-1, keepdim=True)) * scale
    by_heads = by_scores.mT @ query.float(), weights.mT @ g
    return by_scores @ keys, *(x.unflatten(1, (key.shape[1], -1)).sum(2) for x in by_heads)


@spells("_native_multi_head_attention", unused="embed_dim")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_attn_weights: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*part).unflatten(-1, (num_head, -1)).transpose(1, 2) for part in parts)
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if mask is not None:  # The kernel hides all that is not 0, whatever the mask's type.
        hidden = mask.bool()[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask.bool()
        scores = scores.masked_fill(hidden, -math.inf)
    weights = scores.softmax(-1)
    y = F.linear((weights @ v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    return y, (weights.mean(1) if average_attn_weights else weights) if need_weights else None


@spells("_transformer_encoder_layer_fwd")
def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(x, x, x, num_heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = (F.gelu if use_gelu else F.relu)(F.linear(x, ffn_weight_1, ffn_bias_1))
        return F.linear(hidden, ffn_weight_2, ffn_bias_2)

    x = src
    for block, *affine in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        settings: Any = [embed_dim], *affine, eps
        x = (
            x + block(F.layer_norm(x, *settings))
            if norm_first
            else F.layer_norm(x + block(x), *settings)
        )
    return x


@spells("convolution_backward", unused="bias_sizes")
def convolution_backward(
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    g, rank = grad_output, x.ndim - 2
    stride, padding, dilation = (per_axis(each, rank) for each in (stride, padding, dilation))
    # The wide side is the one that a plain convolution would read.
    wide, narrow, kernel = (g, x, weight.shape[2:]) if transposed else (x, g, weight.shape[2:])
    if not transposed:
        axes = zip(x.shape[2:], kernel, stride, padding, dilation, strict=True)
        output_padding = [(n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in axes]
    extra = [0] * rank if transposed else output_padding
    by_x = aten.convolution(
        g, weight, None, stride, padding, dilation, not transposed, extra, groups
    )
    # With samples for channels, the narrow side is a kernel, whose strides and dilations swap.
    samples = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    settings = dilation, padding, stride, False, [0] * rank, groups
    by_weight = aten.convolution(samples, narrow.transpose(0, 1), None, *settings).transpose(0, 1)
    by_x, by_weight = (y[tuple(map(slice, z.shape))] for y, z in ((by_x, x), (by_weight, weight)))
    found = by_x, by_weight, g.sum([0, *range(2, g.ndim)])
    return tuple(y if is_wanted else None for y, is_wanted in zip(found, output_mask, strict=True))


def _pool_backward(rank: int) -> None:
    @spells(
        f"max_pool{rank}d_with_indices_backward adaptive_max_pool{rank}d_backward",
        unused="kernel_size stride padding dilation ceil_mode",
    )
    def to_the_largest(grad_output: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        blank, places, g = (y.flatten(-rank) for y in (torch.zeros_like(x), indices, grad_output))
        return blank.scatter_add(-1, places, g).reshape(x.shape)

    @spells(f"avg_pool{rank}d_backward")
    def evenly(
        grad_output: Tensor,
        x: Tensor,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Tensor:
        kernel, stride, padding = (
            per_axis(y, rank) for y in (kernel_size, stride or kernel_size, padding)
        )
        ones, field = x.new_ones(1, 1, *x.shape[-rank:]), x.shape[-rank:]
        pool, window = getattr(aten, f"avg_pool{rank}d"), (kernel, stride, padding, ceil_mode)
        shares = pool(ones, *window, count_include_pad, divisor_override) / pool(
            ones, *window, True, 1
        )
        planes = grad_output.reshape(-1, 1, *grad_output.shape[-rank:]) * shares
        settings = stride, [0] * rank, [1] * rank, True, [0] * rank, 1
        spread = aten.convolution(planes, x.new_ones(1, 1, *kernel), None, *settings)
        axes = zip(field, padding, spread.shape[2:], strict=True)
        widths = [w for n, p, reach in reversed(list(axes)) for w in (-p, n + p - reach)]
        return F.pad(spread, widths).reshape(x.shape)


_pool_backward(2)
_pool_backward(3)
