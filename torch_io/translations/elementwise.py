"""Arithmetic, comparisons, logic and bits."""

# pyright: basic, reportMissingImports=false

import math
from typing import Any

import torch

from ...evaluator.pytorch import numpy_dtype
from ...onnx_io.builder import Value
from ...target.dtypes import BOOL, kind
from ..graph import Number, Var
from ..table import Operand, Site, numeric, translates

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 Log Log1p Reciprocal Sigmoid Sin
    Sinh Sqrt Tan Tanh
"""
_ROUNDINGS = "Ceil Floor Round"
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


def _unary(op_type: str) -> None:
    @translates(op_type.lower(), is_dynamic=True)
    def translate(b: Site, x: Value) -> Value:
        return b.op(op_type, *b.promoted(x))


def _rounding(op_type: str) -> None:
    @translates(op_type.lower(), is_dynamic=True)
    def translate(b: Site, x: Value) -> Value:
        return b.op(op_type, x) if kind(x.dtype) == "f" else x


def _comparison(name: str, op_type: str) -> None:
    @translates(f"{name}.Tensor {name}.Scalar", is_dynamic=True)
    def translate(b: Site, x: Value, other: Operand) -> Value:
        return b.op(op_type, *_comparable(b, x, other))


def _connective(name: str) -> None:
    @translates(f"logical_{name}", is_dynamic=True)
    def logical(b: Site, x: Value, other: Value) -> Value:
        return b.op(name.title(), x.cast(BOOL), other.cast(BOOL))

    @translates(" ".join(f"bitwise_{name}.{x}" for x in ("Tensor", "Scalar", "Scalar_Tensor")))
    def bitwise(b: Site, x: Operand, other: Operand) -> Value:
        op_type = name.title() if b.dtype == BOOL else f"Bitwise{name.title()}"
        return b.op(op_type, b.tensor(x, b.dtype), b.tensor(other, b.dtype))


def _shift(direction: str) -> None:
    names = [f"bitwise_{direction}_shift.{x}" for x in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")]
    names += (f"__{direction[0]}shift__.{x}" for x in ("Tensor", "Scalar"))

    @translates(" ".join(names))
    def translate(b: Site, x: Operand, other: Operand) -> Value:
        return b.op("BitShift", *b.promoted(x, other), direction=direction.upper())


for _op_type in _UNARY.split():
    _unary(_op_type)
for _op_type in _ROUNDINGS.split():
    _rounding(_op_type)
for _entry in _COMPARISONS.items():
    _comparison(*_entry)
for _name in ("and", "or", "xor"):
    _connective(_name)
for _name in ("left", "right"):
    _shift(_name)


def _comparable(b: Site, *operands: Operand) -> list[Value]:
    """Returns the two operands of a comparison in the type in which PyTorch compares them."""

    def example(given: Any) -> Any:
        if isinstance(given, Number):
            return 0.0 if given.var.is_inexact else 0
        if isinstance(given, Var):
            return torch.empty((1,) * len(given.shape), dtype=given.dtype, device="meta")
        return given

    assert b.call is not None
    dtype = numpy_dtype(torch.result_type(*map(example, b.call.arguments.values())))
    return [numeric(b.tensor(operand, dtype)) for operand in operands]


@translates("ne.Tensor ne.Scalar", is_dynamic=True)
def not_equal(b: Site, x: Value, other: Operand) -> Value:
    return ~b.op("Equal", *_comparable(b, x, other))


@translates("logical_not", is_dynamic=True)
def logical_not(b: Site, x: Value) -> Value:
    return ~x.cast(BOOL)


@translates("bitwise_not", is_dynamic=True)
def bitwise_not(b: Site, x: Value) -> Value:
    return ~x if x.dtype == BOOL else b.op("BitwiseNot", x)


@translates("isnan")
def is_nan(b: Site, x: Value) -> Value:
    return b.op("IsNaN", x) if kind(x.dtype) == "f" else b.full(False, b.shape, BOOL)


@translates("isinf")
def is_inf(b: Site, x: Value) -> Value:
    return b.op("IsInf", x) if kind(x.dtype) == "f" else b.full(False, b.shape, BOOL)


@translates("signbit")
def sign_bit(b: Site, x: Value) -> Value:
    if kind(x.dtype) != "f":
        return numeric(x) < 0
    return (x < 0) | (b.op("Reciprocal", b.detach(x)) < 0)  # which tells -0.0 from 0.0


@translates("copysign.Tensor copysign.Scalar")
def copy_sign(b: Site, x: Value, other: Operand) -> Value:
    x, other = b.promoted(x, other)
    size = b.op("Abs", x)
    return sign_bit(b, other).where(-size, size)


@translates("neg", is_dynamic=True)
def negative(b: Site, x: Value) -> Value:
    return 0 - x if kind(x.dtype) == "u" else -x


@translates("sign sgn", is_dynamic=True)
def sign(b: Site, x: Value) -> Value:
    signs = b.op("Sign", numeric(x))
    return b.op("IsNaN", x).where(0, signs) if kind(x.dtype) == "f" else signs


@translates("trunc", is_dynamic=True)
def truncate(b: Site, x: Value) -> Value:
    return (x < 0).where(b.op("Ceil", x), b.op("Floor", x)) if kind(x.dtype) == "f" else x


@translates("rsqrt", is_dynamic=True)
def reciprocal_root(b: Site, x: Value) -> Value:
    return b.op("Reciprocal", b.op("Sqrt", x.cast(b.dtype).widen()))


@translates("exp2", is_dynamic=True)
def power_of_two(b: Site, x: Value) -> Value:
    return b.op("Pow", *b.promoted(2, x))


def _logarithm(b: Site, x: Value, base: int) -> Value:
    """Returns the logarithm, which is exact at the powers of the base, as a floor may need."""
    x = x.cast(b.dtype).widen()
    y = b.op("Log", x) / math.log(base)
    whole = b.op("Round", y)
    return b.with_gradient_of(b.map("Pow", base, whole).equal(x).where(whole, y), lambda: y)


@translates("log2", is_dynamic=True)
def binary_logarithm(b: Site, x: Value) -> Value:
    return _logarithm(b, x, 2)


@translates("log10", is_dynamic=True)
def decimal_logarithm(b: Site, x: Value) -> Value:
    return _logarithm(b, x, 10)


def _scaled(x: Value, alpha: Operand, given: Operand) -> Value:
    return x if given == 1 else x * alpha


@translates("add.Tensor add.Scalar", is_dynamic=True)
def add(b: Site, x: Operand, other: Operand, alpha: Operand) -> Value:
    x, other, factor = b.promoted(x, other, alpha)
    return x + _scaled(other, factor, alpha)


@translates("sub.Tensor sub.Scalar", is_dynamic=True)
def subtract(b: Site, x: Operand, other: Operand, alpha: Operand) -> Value:
    x, other, factor = b.promoted(x, other, alpha)
    return x - _scaled(other, factor, alpha)


@translates("rsub.Tensor rsub.Scalar", is_dynamic=True)
def subtract_from(b: Site, x: Operand, other: Operand, alpha: Operand) -> Value:
    return subtract(b, other, x, alpha)


@translates("mul.Tensor mul.Scalar", is_dynamic=True)
def multiply(b: Site, x: Operand, other: Operand) -> Value:
    return b.op("Mul", *b.promoted(x, other))


@translates("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", is_dynamic=True)
def divide(b: Site, x: Operand, other: Operand, rounding_mode: str | None = None) -> Value:
    x, other = b.promoted(x, other)
    quotient, is_float = x / other, kind(x.dtype) == "f"
    if rounding_mode != "floor":
        return truncate(b, quotient) if rounding_mode else quotient
    if not is_float:
        rest = b.op("Mod", x, other, fmod=1)
        return (~rest.equal(0) & b.op("Xor", rest < 0, other < 0)).where(quotient - 1, quotient)
    # As in Python, the remainder decides: 1 // 0.1 is 9, although 1 / 0.1 rounds to 10.
    x, other = x.widen(), other.widen()
    rest = b.op("Mod", x, other, fmod=1)
    whole = b.op("Round", (x - rest) / other)
    whole = (~rest.equal(0) & b.op("Xor", rest < 0, other < 0)).where(whole - 1, whole)
    return other.equal(0).where(b.op("Floor", quotient.widen()), whole)


@translates("floor_divide", is_dynamic=True)
def floor_divide(b: Site, x: Operand, other: Operand) -> Value:
    return divide(b, x, other, "floor")


@translates("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", is_dynamic=True)
def remainder(b: Site, x: Operand, other: Operand) -> Value:
    return b.op("Mod", *b.promoted(x, other), fmod=0)


@translates("fmod.Tensor fmod.Scalar", is_dynamic=True)
def truncated_remainder(b: Site, x: Operand, other: Operand) -> Value:
    return b.op("Mod", *b.promoted(x, other), fmod=1)


@translates("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", is_dynamic=True)
def power(b: Site, x: Operand, exponent: Operand) -> Value:
    return b.op("Pow", *b.promoted(x, exponent))


@translates("atan2")
def angle(b: Site, x: Value, other: Value) -> Value:
    rise, run = (operand.widen() for operand in b.promoted(x, other))
    height, width = b.op("Abs", rise), b.op("Abs", run)
    is_diagonal = height.equal(width)  # as two zeros and two infinities are, which have no ratio
    acute = is_diagonal.where(b.op("Sign", height) * (math.pi / 4), b.op("Atan", height / width))
    size = sign_bit(b, run).where(math.pi - acute, acute)

    def linearised() -> Value:
        up, along = b.detach(rise), b.detach(run)
        square = up * up + along * along
        return (rise * along - run * up) / square.equal(0).where(1, square)

    return b.with_gradient_of(sign_bit(b, rise).where(-size, size), linearised)


@translates("maximum", is_dynamic=True)
def maximum(b: Site, x: Value, other: Value) -> Value:
    return b.op("Max", *b.promoted(x, other))


@translates("minimum", is_dynamic=True)
def minimum(b: Site, x: Value, other: Value) -> Value:
    return b.op("Min", *b.promoted(x, other))


@translates(
    "clamp clamp.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor", is_dynamic=True
)
def clamp(b: Site, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = numeric(x.cast(b.dtype))
    low, high = (None if bound is None else b.tensor(bound, x.dtype) for bound in (min, max))
    if kind(x.dtype) == "f":  # ONNX would take the largest finite number for a missing bound
        low, high = low or b.tensor(-math.inf, x.dtype), high or b.tensor(math.inf, x.dtype)
    if not (low and low.rank) and not (high and high.rank):
        return b.op("Clip", x, low, high)
    raised = b.op("Max", x, low) if low else x

    def by_the_one_that_gives_it() -> Value:
        assert low and high
        raised = (x < low).where((low < high).where(low, b.detach(low)), x)
        return ((x > high) | (low > high)).where(high, raised)

    return b.with_gradient_of(
        b.op("Min", raised, high) if high else raised, by_the_one_that_gives_it
    )


@translates("where.self", is_dynamic=True)
def where(b: Site, condition: Value, x: Operand, other: Operand) -> Value:
    holds, chosen, otherwise = condition.cast(BOOL), b.tensor(x, b.dtype), b.tensor(other, b.dtype)
    if b.dtype == BOOL:  # of which onnxruntime has no Where
        return (holds & chosen) | (~holds & otherwise)
    return holds.where(chosen, otherwise)


@translates("masked_fill.Scalar masked_fill.Tensor", is_dynamic=True)
def masked_fill(b: Site, x: Value, mask: Value, value: Operand) -> Value:
    return where(b, mask, value, x)
