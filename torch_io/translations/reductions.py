"""Sums, extremes and their kin, along axes and as running totals."""

import math
from collections.abc import Sequence

from ...onnx_io.builder import Value
from ...target.dtypes import BOOL, INT32, INT64, kind
from ..table import Scalar, Site, at_least_vector, numeric, positions, translates

_Axes = int | Sequence[int] | None


def _axes(x: Value, dim: _Axes) -> Sequence[int]:
    """Returns the axes that `dim` names. None and an empty list both stand for all."""
    return [dim] if isinstance(dim, int) else dim or range(x.rank)


def _widened(x: Value) -> Value:
    return x.widen() if kind(x.dtype) == "f" else numeric(x)


def _reduction(ops: str, op_type: str) -> None:
    @translates(ops, unused="dtype", is_dynamic=True)
    def translate(b: Site, x: Value, dim: _Axes = None, keepdim: bool = False) -> Value:
        return b.reduce(op_type, numeric(x.cast(b.dtype)), _axes(x, dim), keepdim)


def _test(name: str, op_type: str, of_nothing: bool) -> None:
    @translates(f"{name} {name}.dim {name}.dims")
    def translate(b: Site, x: Value, dim: _Axes = None, keepdim: bool = False) -> Value:
        if 0 in x.shape:
            return b.full(of_nothing, *b.spec())
        return b.reduce(op_type, x.cast(BOOL), () if dim == [] else _axes(x, dim), keepdim)


def _extreme(name: str) -> None:
    @translates(f"arg{name}", is_dynamic=True)
    def position(b: Site, x: Value, dim: int | None, keepdim: bool) -> Value:
        rows = x.reshape(-1) if dim is None else at_least_vector(x)
        return b.op(f"Arg{name.title()}", numeric(rows), axis=dim or 0, keepdims=int(keepdim))

    @translates(f"{name}.dim")
    def with_position(b: Site, x: Value, dim: int, keepdim: bool) -> list[Value]:
        """Returns the extreme and its first place, which takes the whole gradient."""
        rows = numeric(at_least_vector(x))

        def at_that_place() -> Value:
            is_first = position(b, x, dim, True).equal(positions(b, rows.shape, dim))
            return b.reduce("ReduceSum", is_first.where(rows, 0), [dim], keepdim)

        extreme = b.reduce(f"Reduce{name.title()}", rows, [dim], keepdim)
        return [b.with_gradient_of(extreme, at_that_place), position(b, x, dim, keepdim)]

    @translates(f"cum{name}")
    def running(b: Site, x: Value, dim: int) -> list[Value]:
        """Returns the running extreme and its last place, over spans that double."""
        rows = numeric(at_least_vector(x))
        best = b.detach(rows)
        places = b.full(0, rows.shape, INT64) + (own := positions(b, rows.shape, dim))
        for level in range((rows.size(dim) - 1).bit_length()):
            back = b.map("Max", own - 2**level, 0).reshape(-1)
            earlier, there = (b.op("Gather", each, back, axis=dim) for each in (best, places))
            is_own = best >= earlier if name == "max" else best <= earlier
            is_own = is_own | ~best.equal(best)  # a NaN stays
            best, places = is_own.where(best, earlier), is_own.where(places, there)
        return [b.op("GatherElements", rows, places, axis=dim), places]


_reduction("sum sum.dim_IntList", "ReduceSum")
_reduction("prod prod.dim_int", "ReduceProd")
_reduction("amax max", "ReduceMax")
_reduction("amin min", "ReduceMin")
_test("any", "ReduceMax", of_nothing=False)
_test("all", "ReduceMin", of_nothing=True)
_extreme("max")
_extreme("min")


@translates("mean mean.dim", unused="dtype")
def mean(b: Site, x: Value, dim: _Axes = None, keepdim: bool = False) -> Value:
    if 0 in x.shape:
        return b.full(math.nan, *b.spec())
    return b.reduce("ReduceMean", x.cast(b.dtype), _axes(x, dim), keepdim)


@translates("var.correction var_mean.correction")
def variance(
    b: Site, x: Value, dim: _Axes, correction: Scalar | None, keepdim: bool
) -> list[Value]:
    if 0 in x.shape:
        return [b.full(math.nan, *b.spec())] * 2
    axes, x = _axes(x, dim), x.widen()
    count = math.prod(x.shape[axis] for axis in axes) if x.rank else 1
    centred = x - b.reduce("ReduceMean", x, axes)
    freedom = max(count - (1 if correction is None else correction), 0)
    spread = b.reduce("ReduceMean", centred * centred, axes, keepdim)
    spread = spread if freedom == count else spread * (count / freedom if freedom else math.inf)
    return [spread, b.reduce("ReduceMean", x, axes, keepdim)]


@translates("cumsum", unused="dtype", is_dynamic=True)
def running_sum(b: Site, x: Value, dim: int) -> Value:
    return b.op("CumSum", _widened(at_least_vector(x.cast(b.dtype))), b.constant(dim, INT32))


@translates("cumprod", unused="dtype")
def running_product(b: Site, x: Value, dim: int) -> Value:
    return b.op("CumProd", _widened(at_least_vector(x.cast(b.dtype))), b.constant(dim, INT32))


@translates("logcumsumexp")
def log_running_sum_exp(b: Site, x: Value, dim: int) -> Value:
    return b.op("LogCumSumExp", at_least_vector(x), axis=dim)
