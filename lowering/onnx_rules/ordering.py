"""Ops that depend on the order along one axis: the largest elements, and running totals."""

import math
from functools import partial

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.ipu.elements import sort
from ...dialects.ipu.sorting import CumulateOp
from ...target.dtypes import INT64, Array
from .indexing import positions_in
from .reduction import equals_extreme
from .registry import rule


@rule("TopK", constants=["k"])
def top_k(x: Tensor, k: Array, *, axis: int, largest: int, sorted: int) -> list[Tensor]:
    require(k.size == 1, f"k must be one number, not {k.size}")
    values, positions = sort(x, axis, descending=bool(largest), count=int(k.item()))
    return [values, positions.astype(INT64)]


@rule("Hardmax")
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    rows = x.moveaxis(axis, -1)
    extent = rows.shape[-1]
    positions = x.builder.iota(extent)
    first = (
        equals_extreme(rows, rows.max(-1, keepdims=True))
        .where(positions, extent)
        .min(-1, keepdims=True)
    )
    return positions.equal(first).astype(x.dtype).moveaxis(-1, axis)


def _delayed(x: Tensor, axis: int, steps: int, fill: float) -> Tensor:
    """`x` moved towards the end of `axis`, with `fill` in the places that it leaves."""
    before = [steps * (number == axis) for number in range(x.rank)]
    return x.builder.pad(x.along(axis, slice(-steps)), before, [0] * x.rank, fill)


def _cumulate(combiner: str, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    graph = x.builder
    require(axis.size == 1, f"the axis must be one number, not {axis.size}")
    require(x.rank > 0, "a scalar has no axis to run along")

    def along(number: int) -> list[Tensor]:
        flipped = [number] if reverse else []
        totals = graph.op(CumulateOp, x.flip(flipped), axis=number, combiner=combiner)
        if exclusive:
            totals = _delayed(totals, number, 1, int(combiner == "mul"))
        return [totals.flip(flipped)]

    if (known := axis.constant) is not None:
        return along(x.axis(known.item()))[0]
    chosen = positions_in(axis.reshape(), x.rank)

    def from_axis(number: int) -> list[Tensor]:
        if number == max(x.rank - 1, 1):
            return along(x.rank - 1)
        others = partial(from_axis, number + 1)
        return graph.branch(chosen.equal(number), partial(along, number), others)

    return from_axis(0)[0]


rule("CumSum")(partial(_cumulate, "add"))
rule("CumProd")(partial(_cumulate, "mul"))


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    gap = a.equal(b).where(0, (a - b).map("abs"))  # equal infinities have no difference
    return a.maximum(b) + (-gap).map("exp").map("log1p")


@rule("LogCumSumExp")
def log_cumulative_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    """The logarithm of the running sum of `exp(x)` along `axis`.

    No single shift keeps every prefix in range, so pairs are combined over spans that double.
    """
    axis, totals = x.axis(axis), x.widen()
    for level in range((x.shape[axis] - 1).bit_length()):
        totals = _log_add_exp(totals, _delayed(totals, axis, 1 << level, -math.inf))
    return totals.astype(x.dtype)
