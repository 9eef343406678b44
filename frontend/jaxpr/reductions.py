"""Reductions over axes and over windows, running results and sorts."""

# pyright: basic, reportMissingImports=false

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from ...codelets.combiners import Combiner, identity
from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...target.dtypes import BOOL, INT32, DType, Shape, kind
from .elementwise import in_total_order
from .translator import RefusedError, Translator, rule

_COMBINERS: dict[str, Combiner] = {
    "sum": "add",
    "prod": "mul",
    "max": "max",
    "min": "min",
    "and": "min",
    "or": "max",
}


def _combiner(t: Translator) -> Combiner:
    return _COMBINERS[t.equation.primitive.name.removeprefix("cum").rpartition("_")[2]]


def _identity(combiner: Combiner, dtype: DType) -> Any:
    return np.array(identity(combiner, dtype), dtype)


@rule("reduce_sum reduce_prod reduce_max reduce_min")
def reduce_axes(t: Translator, x: Tensor, *, axes: Shape) -> Tensor:
    return x.reduce(_combiner(t), axes) if x.size else t.constant(_identity(_combiner(t), x.dtype))


@rule("reduce_and reduce_or reduce_xor")
def reduce_bits(t: Translator, x: Tensor, *, axes: Shape) -> Tensor:
    def of_bools(bits: Tensor) -> Tensor:
        if t.equation.primitive.name != "reduce_xor":
            return reduce_axes(t, bits, axes=axes)
        return (bits.astype(INT32).sum(axes) & 1).astype(BOOL)

    if x.dtype == BOOL:
        return of_bools(x)
    masks = np.ones((), x.dtype) << np.arange(8 * x.dtype.itemsize, dtype=x.dtype)
    return of_bools((x[..., None] & masks).not_equal(0)).where(masks, 0).sum(-1)


@rule("argmax argmin")
def position_of_extreme(t: Translator, x: Tensor, *, axes: Shape, index_dtype: Any) -> Tensor:
    """Returns the first such position, where NaN is both the largest and the least."""
    rows = x.moveaxis(axes[0], -1)
    is_hit = rows.equal(rows.reduce(t.equation.primitive.name.removeprefix("arg"), -1, True))
    is_hit = is_hit | rows.map("is_nan") if kind(x.dtype) == "f" else is_hit
    return is_hit.where(t.iota(rows.shape[-1]), rows.shape[-1]).min(-1)


@rule("cumsum cumprod cummax cummin")
def cumulate(t: Translator, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    flipped = [axis] if reverse else []
    return t.op(ipu.CumulateOp, x.flip(flipped), axis=axis, combiner=_combiner(t)).flip(flipped)


@rule("cumlogsumexp")
def cumulate_logarithms(t: Translator, x: Tensor, *, axis: int, reverse: bool) -> list[Tensor]:
    scan = partial(jax.lax.associative_scan, jax.numpy.logaddexp, reverse=reverse, axis=axis)
    return t.expand(scan, x)


def _sorted(keys: Tensor, **settings: Any) -> list[Tensor]:
    sortable = keys.astype(INT32) if keys.dtype == BOOL else keys
    return keys.builder.ops(ipu.SortOp, sortable, axis=keys.rank - 1, **settings)


def _taken(rows: Tensor, positions: Tensor) -> Tensor:
    return rows.builder.gather(rows, positions, -1, batch_axes=rows.rank - 1)


@rule("sort")
def sort(t: Translator, *operands: Tensor, dimension: int, num_keys: int) -> list[Tensor]:
    """Each sort is stable, so those by the keys from last to first order by all of them."""
    rows = [x.moveaxis(dimension, -1) for x in operands]
    for number in reversed(range(num_keys)):
        keys, positions = _sorted(rows[number])
        rows = [keys if n == number else _taken(x, positions) for n, x in enumerate(rows)]
    return [x.moveaxis(-1, dimension) for x in rows]


@rule("top_k")
def top_k(t: Translator, x: Tensor, *, k: int, axis: int) -> list[Tensor]:
    rows = x.moveaxis(axis, -1)
    _, positions = _sorted(in_total_order(rows), descending=True, count=k)
    return [each.moveaxis(-1, axis) for each in (_taken(rows, positions), positions)]


def _padded(x: Tensor, padding: Sequence[Shape], fill: Any, strides: Shape = ()) -> Tensor:
    return x.builder.pad(x, [n for n, _ in padding], [n for _, n in padding], fill, strides)


@rule("reduce_window_sum reduce_window_max reduce_window_min")
def reduce_windows(
    t: Translator,
    x: Tensor,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Sequence[Shape],
    base_dilation: Shape,
    window_dilation: Shape,
) -> Tensor:
    combiner, shape = _combiner(t), t.result.shape
    x = _padded(x, padding, _identity(combiner, x.dtype), base_dilation)
    field = [n for n in range(x.rank) if (window_dimensions[n], window_strides[n]) != (1, 1)]
    order = [n for n in range(x.rank) if n not in field] + field
    if not field:
        return x

    def opposite(x: Tensor) -> Tensor:
        return x if combiner != "min" else -x if kind(x.dtype) == "f" else ~x

    rows = opposite(x).transpose(*order)
    batch = rows.shape[0] if x.rank - len(field) > 1 else 1
    rows = rows.reshape(batch, -1, *rows.shape[-len(field) :])
    window = (
        [each[n] for n in field] for each in (window_dimensions, window_strides, window_dilation)
    )
    pooled = t.pool("add" if combiner == "add" else "max", rows, *window)
    return (
        opposite(pooled).reshape(*(shape[n] for n in order)).transpose(*np.argsort(order).tolist())
    )


@rule("select_and_scatter_add")
def scatter_to_extremes(
    t: Translator,
    source: Tensor,
    x: Tensor,
    *,
    select_prim: Any,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Sequence[Shape],
) -> Tensor:
    """The gradient of a pool: each window's first extreme takes that window's `source`."""
    if select_prim.name not in ("ge", "le"):
        raise RefusedError(f"it selects by ge or le, not by {select_prim.name}")
    is_max, strides = select_prim.name == "ge", window_strides
    padded = _padded(x, padding, _identity("max" if is_max else "min", x.dtype))
    spans = (np.subtract(source.shape, 1) * strides + 1).tolist()
    taps = list(np.ndindex(*window_dimensions))

    def seen_by(tap: Shape) -> Tensor:
        return padded[tuple(map(slice, tap, np.add(tap, spans).tolist(), strides))]

    best, chosen = seen_by(taps[0]), t.full(source.shape, 0, INT32)
    for number, tap in enumerate(taps[1:], 1):
        stays = best >= seen_by(tap) if is_max else best <= seen_by(tap)
        best, chosen = stays.where(best, seen_by(tap)), stays.where(chosen, number)

    def term(number: int, tap: Shape) -> Tensor:
        before = np.subtract(tap, [n for n, _ in padding])
        after = np.subtract(x.shape, spans) - before
        return t.pad(
            chosen.equal(number).where(source, 0), before.tolist(), after.tolist(), 0, strides
        )

    return reduce(Tensor.__add__, map(term, range(len(taps)), taps))
