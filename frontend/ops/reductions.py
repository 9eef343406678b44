"""Ops that combine elements along axes."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from ...errors import InvalidInputError
from ...target.dtypes import BOOL, kind
from ..trace import Tracer
from ..values import INT32, as_float, as_tracer, convert, integers, unify
from .dispatch import apply, named_operation, operation
from .elementwise import sqrt, square
from .shapes import Ints, axes_of, reshape


class Reduction(Protocol):
    """The signature of an op that reduces any number of axes, such as `sum`."""

    def __call__(self, x: Any, axis: Ints | None = None, keepdims: bool = False) -> Any: ...


class IndexReduction(Protocol):
    """The signature of `argmax` and `argmin`."""

    def __call__(self, x: Any, axis: int | None = None, keepdims: bool = False) -> Any: ...


def _widen(x: Tracer) -> Tracer:
    """Booleans and short integers are counted in int32."""
    return convert(x, INT32) if kind(x.dtype) != "f" and x.dtype.itemsize < 4 else x


def _reduction(
    name: str, op_type: str, prepare: Callable[[Tracer], Tracer], selects: bool = False
) -> Reduction:
    def function(x: Any, axis: Ints | None = None, keepdims: bool = False) -> Tracer:
        x = as_tracer(x)
        result = prepare(x)
        if axes := axes_of(name, axis, x.ndim):
            result = apply(op_type, result, integers(axes), keepdims=int(keepdims))
        return convert(result, x.dtype) if selects else result

    doc = f"Returns the `{name}` of `x` along `axis`, or along all axes."
    return named_operation(name, doc, function)


def _search(name: str, op_type: str) -> IndexReduction:
    def function(x: Any, axis: int | None = None, keepdims: bool = False) -> Tracer:
        x = _widen(as_tracer(x))
        if axis is not None:
            return apply(op_type, x, axis=axes_of(name, axis, x.ndim)[0], keepdims=int(keepdims))
        return reshape(apply(op_type, reshape(x, -1)), (1,) * x.ndim if keepdims else ())

    doc = f"Returns the `{name}` of `x` along `axis`, or of the flattened `x`."
    return named_operation(name, doc, function)


sum = _reduction("sum", "ReduceSum", _widen)
prod = _reduction("prod", "ReduceProd", _widen)
mean = _reduction("mean", "ReduceMean", as_float)
max = _reduction("max", "ReduceMax", _widen, selects=True)
min = _reduction("min", "ReduceMin", _widen, selects=True)
argmax = _search("argmax", "ArgMax")
argmin = _search("argmin", "ArgMin")


@operation
def any(x: Any, axis: Ints | None = None, keepdims: bool = False) -> Tracer:
    return sum(convert(x, BOOL), axis, keepdims) > 0


@operation
def all(x: Any, axis: Ints | None = None, keepdims: bool = False) -> Tracer:
    return sum(~convert(x, BOOL), axis, keepdims) == 0


@operation
def var(x: Any, axis: Ints | None = None, keepdims: bool = False, ddof: int = 0) -> Tracer:
    x = as_float(as_tracer(x))
    spread = mean(square(x - mean(x, axis, keepdims=True)), axis, keepdims)
    count = math.prod(x.shape[index] for index in axes_of("var", axis, x.ndim))
    if ddof and ddof >= count:
        raise InvalidInputError(f"var: ddof must be below the number of elements, {count}")
    return spread * (count / (count - ddof)) if ddof else spread


@operation
def std(x: Any, axis: Ints | None = None, keepdims: bool = False, ddof: int = 0) -> Tracer:
    return sqrt(var(x, axis, keepdims, ddof))


@operation
def cumsum(x: Any, axis: int | None = None) -> Tracer:
    x = _widen(as_tracer(x) if axis is not None else reshape(x, -1))
    return apply("CumSum", x, integers(axes_of("cumsum", axis, x.ndim)[0]))


@operation
def softmax(x: Any, axis: int = -1) -> Tracer:
    return apply("Softmax", as_float(as_tracer(x)), axis=axis)


@operation
def matmul(x: Any, y: Any) -> Tracer:
    x, y = unify("matmul", (x, y))
    return convert(apply("MatMul", _widen(x), _widen(y)), x.dtype)
