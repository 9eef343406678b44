"""Ops that combine elements along axes."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from ...errors import InvalidInputError
from ...target.dtypes import BOOL, INT32, INT64, kind
from ..trace import Tracer
from ..values import as_dtype, as_float, as_tracer, convert, int64_constant, unify
from .dispatch import apply, named_operation, operation
from .elementwise import sqrt, square
from .shapes import Ints, normalise_axes, reshape


class Reduction(Protocol):
    """The signature of an op that reduces any number of axes, such as `sum`."""

    def __call__(self, x: Any, axis: Ints | None = None, keepdims: bool = False) -> Any: ...


class IndexReduction(Protocol):
    """The signature of `argmax` and `argmin`."""

    def __call__(self, x: Any, axis: int | None = None, keepdims: bool = False) -> Any: ...


def _widen(x: Tracer) -> Tracer:
    """Returns booleans and integers under 32 bits as int32, and other tensors unchanged."""
    return convert(x, INT32) if kind(x.dtype) != "f" and x.dtype.itemsize < 4 else x


def _as_total(x: Tracer) -> Tracer:
    """Returns `x` in the type of numpy's sums: floats as they are, and the rest with 64 bits."""
    if kind(x.dtype) == "f":
        return x
    return convert(x, as_dtype("uint64") if kind(x.dtype) == "u" else INT64)


def _reduction(
    name: str, op_type: str, prepare: Callable[[Tracer], Tracer], keeps_dtype: bool = False
) -> Reduction:
    def function(x: Any, axis: Ints | None = None, keepdims: bool = False) -> Tracer:
        x = as_tracer(x)
        result = prepare(x)
        if axes := normalise_axes(name, axis, x.ndim):
            result = apply(op_type, result, int64_constant(axes), keepdims=int(keepdims))
        return convert(result, x.dtype) if keeps_dtype else result

    doc = f"Returns the `{name}` of `x` along `axis`, or along all axes."
    return named_operation(name, doc, function)


def _index_reduction(name: str, op_type: str) -> IndexReduction:
    def function(x: Any, axis: int | None = None, keepdims: bool = False) -> Tracer:
        x = _widen(as_tracer(x))
        if axis is not None:
            return apply(
                op_type, x, axis=normalise_axes(name, axis, x.ndim)[0], keepdims=int(keepdims)
            )
        return reshape(apply(op_type, reshape(x, -1)), (1,) * x.ndim if keepdims else ())

    doc = f"Returns the `{name}` of `x` along `axis`, or of the flattened `x`."
    return named_operation(name, doc, function)


sum = _reduction("sum", "ReduceSum", _as_total)
prod = _reduction("prod", "ReduceProd", _as_total)
mean = _reduction("mean", "ReduceMean", as_float)
max = _reduction("max", "ReduceMax", _widen, keeps_dtype=True)
min = _reduction("min", "ReduceMin", _widen, keeps_dtype=True)
argmax = _index_reduction("argmax", "ArgMax")
argmin = _index_reduction("argmin", "ArgMin")
_count = _reduction("count", "ReduceSum", _widen)  # The tiles are slow at 64 bits.


@operation
def any(x: Any, axis: Ints | None = None, keepdims: bool = False) -> Tracer:
    """Returns whether any element along `axis`, or in all of `x`, is nonzero."""
    return _count(convert(x, BOOL), axis, keepdims) != 0


@operation
def all(x: Any, axis: Ints | None = None, keepdims: bool = False) -> Tracer:
    """Returns whether every element along `axis`, or in all of `x`, is nonzero."""
    return _count(~convert(x, BOOL), axis, keepdims) == 0


@operation
def var(x: Any, axis: Ints | None = None, keepdims: bool = False, ddof: int = 0) -> Tracer:
    """Returns the variance along `axis`: the squared deviations' sum over their count - `ddof`."""
    x = as_float(as_tracer(x))
    spread = mean(square(x - mean(x, axis, keepdims=True)), axis, keepdims)
    count = math.prod(x.shape[index] for index in normalise_axes("var", axis, x.ndim))
    if ddof and ddof >= count:
        raise InvalidInputError(f"var: ddof must be below the number of elements, {count}")
    return spread * (count / (count - ddof)) if ddof else spread


@operation
def std(x: Any, axis: Ints | None = None, keepdims: bool = False, ddof: int = 0) -> Tracer:
    """Returns the standard deviation along `axis`, which is the square root of `var`."""
    return sqrt(var(x, axis, keepdims, ddof))


@operation
def cumsum(x: Any, axis: int | None = None) -> Tracer:
    """Returns the running sums of `x` along `axis`, or of the flattened `x`."""
    x = _as_total(as_tracer(x) if axis is not None else reshape(x, -1))
    return apply("CumSum", x, int64_constant(normalise_axes("cumsum", axis, x.ndim)[0]))


@operation
def softmax(x: Any, axis: int = -1) -> Tracer:
    """Returns `exp(x)`, scaled to sum to 1 along `axis`."""
    x = as_float(as_tracer(x))
    return apply("Softmax", x, axis=normalise_axes("softmax", [axis], x.ndim)[0])


@operation
def matmul(x: Any, y: Any) -> Tracer:
    """Returns the matrix product `x @ y`. Leading axes broadcast."""
    x, y = unify("matmul", (x, y))
    return convert(apply("MatMul", _widen(x), _widen(y)), x.dtype)
