"""Arithmetic, comparisons, logic, bits and casts."""

from functools import partial, reduce

import numpy as np

from ...dialects.ipu import Tensor
from ...errors import UnsupportedOnTilesError
from ...target.dtypes import BOOL, FLOAT32, finite_range, kind
from .registry import RuleContext, rule

_SAME_NAME = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Expm1 Floor Greater
    Less Log Log1p Mul Neg Not Or Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh
    Where Xor
"""
_FUNCTIONS = {op_type: op_type.lower() for op_type in _SAME_NAME.split()} | {
    "BitwiseAnd": "and",
    "BitwiseNot": "not",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "GreaterOrEqual": "greater_equal",
    "IsNaN": "is_nan",
    "LessOrEqual": "less_equal",
}


def _apply(function: str, x: Tensor, *others: Tensor) -> Tensor:
    return x.map(function, *others)


for _op_type, _function in _FUNCTIONS.items():
    rule(_op_type)(partial(_apply, _function))


@rule("Max")
def maximum(*terms: Tensor) -> Tensor:
    return reduce(Tensor.maximum, terms)


@rule("Min")
def minimum(*terms: Tensor) -> Tensor:
    return reduce(Tensor.minimum, terms)


def _wide_sum(terms: tuple[Tensor, ...]) -> Tensor:
    return reduce(Tensor.__add__, map(Tensor.widen, terms))


@rule("Sum")
def total(*terms: Tensor) -> Tensor:
    if len(terms) == 2:
        return terms[0] + terms[1]
    return _wide_sum(terms).astype(terms[0].dtype)


@rule("Mean")
def mean(*terms: Tensor) -> Tensor:
    return (_wide_sum(terms) / len(terms)).astype(terms[0].dtype)


@rule("Mod")
def modulo(x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    return x.map("fmod" if fmod else "mod", y)


@rule("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise UnsupportedOnTilesError(f"the direction {direction!r} is neither LEFT nor RIGHT")
    return x << y if direction == "LEFT" else x >> y


@rule("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == y.dtype:
        return x**y
    if kind(x.dtype) != "f":
        return _integer_power(x, y)
    base, exponent = x.astype(FLOAT32), y.astype(FLOAT32)
    result = base**exponent
    if kind(y.dtype) != "f" and not _exact_as_float(y):
        # float32 rounds a large odd exponent to an even one, which loses the sign.
        negative = (y & 1).astype(BOOL) & (base < 0)
        result = negative.where(-result.map("abs"), result)
    return result.astype(x.dtype)


def _exact_as_float(integers: Tensor) -> bool:
    known = integers.constant
    return known is not None and np.array_equal(known.astype(FLOAT32), known)


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    exact = x ** y.astype(x.dtype)
    if kind(y.dtype) != "f":
        return exact
    # float32 cannot hold every integer, so only fractional exponents go through it.
    rounded = (x.astype(FLOAT32) ** y.widen()).astype(x.dtype)
    return y.map("floor").equal(y).where(exact, rounded)


@rule("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """`x` within the bounds. An omitted one is the type's finite limit, so it clips an infinity."""
    pairs = zip((low, high), finite_range(x.dtype), strict=True)
    bounds = (
        x.builder.constant(limit, x.dtype) if b is None else b.reshape() for b, limit in pairs
    )
    return x.map("clip", *bounds)


@rule("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    if detect_negative and detect_positive:
        return x.map("is_inf")
    if detect_negative or detect_positive:
        return x.widen().equal(np.inf if detect_positive else -np.inf)
    return x.builder.full(x.shape, False, BOOL)


@rule("Cast")
def cast(x: Tensor, *, to: object, saturate: int, round_mode: str, site: RuleContext) -> Tensor:
    """`x` in the result's type. `round_mode` concerns only float8e8m0, which the tiles lack."""
    dtype = site.result.dtype
    if saturate and kind(dtype) == "f" and dtype.itemsize == 1:
        x = x.astype(FLOAT32).map("clip", *finite_range(dtype))
    return x.astype(dtype)
