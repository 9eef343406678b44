"""Ops that PyTorch cannot decompose, spelled in those that it can."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..table import NoTranslationError, Scalar, spells


@spells("fmax")
def larger_number(x: Tensor, other: Tensor) -> Tensor:
    return torch.where((x >= other) | other.isnan(), x, other)


@spells("fmin")
def smaller_number(x: Tensor, other: Tensor) -> Tensor:
    return torch.where((x <= other) | other.isnan(), x, other)


@spells("hypot")
def hypotenuse(x: Tensor, other: Tensor) -> Tensor:
    long, short = torch.maximum(x.abs(), other.abs()), torch.minimum(x.abs(), other.abs())
    ratio = torch.where(long == short, long.sign(), short / long)  # whose square cannot overflow
    return torch.where(x.isinf() | other.isinf(), math.inf, long * (1 + ratio * ratio).sqrt())


@spells("angle")
def angle_of_real(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), math.nan, torch.where(x < 0, math.pi, 0.0))


@spells("addbmm")
def add_products(x: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    rows, columns = batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1)
    return torch.addmm(x, rows, columns, beta=beta, alpha=alpha)


@spells("_trilinear", unused="unroll_dim")
def trilinear(
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
) -> Tensor:
    axes = range(i1.ndim + len(expand1))
    *own, kept = ([a for a in axes if a not in x] for x in (expand1, expand2, expand3, sumdim))
    return torch.einsum(i1, own[0], i2, own[1], i3, own[2], kept)


@spells("_cdist_forward", unused="compute_mode")
def distances(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@spells("_pdist_forward")
def distances_within(x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


@spells("diagonal_scatter")
def replace_diagonal(x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    steps, matrices = torch.arange(src.shape[-1]), x.movedim((dim1, dim2), (-2, -1)).clone()
    matrices[..., steps + max(-offset, 0), steps + max(offset, 0)] = src.to(x.dtype)
    return matrices.movedim((-2, -1), (dim1, dim2))


@spells("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0).reshape(mask.shape)
    return torch.where(mask, source.flatten()[places], x)


@spells("bucketize.Tensor")
def bucketize(x: Tensor, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    common = torch.result_type(x, boundaries)
    return torch.searchsorted(boundaries.to(common), x.to(common), out_int32=out_int32, right=right)


@spells("repeat_interleave.Tensor")
def repeated_positions(repeats: Tensor, output_size: int) -> Tensor:
    return torch.searchsorted(repeats.cumsum(0), torch.arange(output_size), right=True)


@spells("nonzero_static")
def first_nonzeros(x: Tensor, size: int, fill_value: int) -> Tensor:
    if not (x.ndim and x.numel()):
        raise NoTranslationError
    found = torch.searchsorted((x != 0).flatten().cumsum(0), torch.arange(size), right=True)
    places = [found // math.prod(x.shape[a + 1 :]) % extent for a, extent in enumerate(x.shape)]
    return torch.where(found[:, None] < x.numel(), torch.stack(places, 1), fill_value)


@spells("embedding_renorm")
def limit_rows(x: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    norms = torch.linalg.vector_norm(x, norm_type, 1, keepdim=True)
    is_used = torch.zeros_like(norms).index_fill(0, indices.flatten().long(), 1) > 0
    return torch.where(is_used & (norms > max_norm), x * (max_norm / (norms + 1e-7)), x)


@spells("segment_reduce", unused="unsafe")
def reduce_segments(
    data: Tensor,
    reduce: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    initial: Scalar | None,
) -> Tensor:
    bounds = offsets if lengths is None else torch.constant_pad_nd(lengths.cumsum(-1), (1, 0))
    if bounds is None or indices is not None or reduce not in ("sum", "mean") or bounds.ndim > 1:
        raise NoTranslationError
    rows, count = data.movedim(axis, 0), len(bounds) - 1
    # The rows before the first segment and after the last go to two spare ones.
    segment = torch.searchsorted(bounds.long(), torch.arange(len(rows)), right=True)
    blank = rows.new_full((count + 2, *rows.shape[1:]), initial or 0)
    totals = blank.index_add(0, segment, rows)[1:-1]
    if reduce == "mean":
        sizes = bounds.diff().reshape(count, *[1] * (rows.ndim - 1))
        totals = totals / (sizes if initial is None else sizes.clamp(min=1))
    return totals.movedim(0, axis)


@spells("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    return x.flatten()[index]


@spells("fake_quantize_per_tensor_affine_cachemask")
def fake_quantise(
    x: Tensor, scale: Tensor | float, zero_point: Tensor | int, quant_min: int, quant_max: int
) -> tuple[Tensor, Tensor]:
    scale = torch.as_tensor(scale, dtype=torch.float32)
    codes = (x.float() * scale.reciprocal()).round() + zero_point
    limited = codes.clamp(quant_min, quant_max)
    return (limited - zero_point) * scale, limited == codes


@spells("fake_quantize_per_channel_affine_cachemask")
def fake_quantise_channels(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> tuple[Tensor, Tensor]:
    if zero_point.is_floating_point():
        raise NoTranslationError
    shape = -1, *[1] * (x.ndim - 1 - axis)
    return fake_quantise(x, scale.view(shape), zero_point.view(shape), quant_min, quant_max)
