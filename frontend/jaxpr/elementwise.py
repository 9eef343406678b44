"""The elementwise primitives, with XLA's meaning where that of the `ipu` op differs."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...dialects.ipu.constants import uniform_value
from ...target.dtypes import BOOL, DType, float_info, kind
from .translator import RULES, RefusedError, Translator, rule

_SAME_NAME = """
    abs acos acosh add and asin asinh atan atan2 atanh cbrt ceil cos cosh erf exp expm1 floor log
    log1p max min neg not or population_count rsqrt sign sin sinh sqrt square sub tan tanh xor
"""
_FUNCTIONS = {name: name for name in _SAME_NAME.split()} | {
    **{"add_any": "add", "logistic": "sigmoid", "eq": "equal", "ne": "not_equal"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
}
_ERFC = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
"""P in erfc(x) = t exp(P(t) - x^2) with t = 1/(1 + x/2), within 1.2e-7 (Numerical Recipes, 6.2)."""
_ERF_INV_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_ERF_INV_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)
"""The polynomials of Giles, "Approximating the erfinv function" (2010), which XLA uses too."""


def _mapped(function: str, t: Translator, *operands: Tensor) -> Tensor:
    return t.map(function, *operands)


RULES.update({name: partial(_mapped, function) for name, function in _FUNCTIONS.items()})


def bit_cast(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else x.builder.op(ipu.BitCastOp, x, to=np.dtype(dtype))


def _as_integers(x: Tensor, signedness: str) -> Tensor:
    dtype = np.dtype(f"{signedness}{x.dtype.itemsize}")
    return bit_cast(x, dtype) if kind(x.dtype) == "f" else x.astype(dtype)


@rule("mul")
def multiply(t: Translator, x: Tensor, y: Tensor, *, out_dtype: Any = None) -> Tensor:
    x, y = (each.astype(t.result.dtype) for each in (x, y))
    return x.map("square") if x.value is y.value else x * y


@rule("div rem")
def divide(t: Translator, x: Tensor, y: Tensor) -> Tensor:
    """An integer divided by 0 is all ones, and its remainder is itself."""
    function = "div" if t.equation.primitive.name == "div" else "fmod"
    if kind(x.dtype) == "f" or ((known := y.constant) is not None and (known > 0).all()):
        return x.map(function, y)
    ones = t.constant(np.array(-1).astype(x.dtype))
    is_zero = y.equal(0)
    # The least integer divided by -1 overflows, so that divisor negates.
    negates = y.equal(ones) if kind(x.dtype) == "i" else t.constant(False)
    result = x.map(function, (is_zero | negates).where(1, y))
    if function == "fmod":
        return is_zero.where(x, result)
    return is_zero.where(ones, negates.where(-x, result))


@rule("pow")
def power(t: Translator, x: Tensor, y: Tensor) -> Tensor:
    return x.widen() ** y.astype(x.widen().dtype)


@rule("integer_pow")
def integer_power(t: Translator, x: Tensor, *, y: int) -> Tensor:
    if y < 0:
        return 1 / integer_power(t, x, y=-y)
    if y < 2:
        return x if y else t.full(x.shape, 1, x.dtype)
    even = integer_power(t, x, y=y // 2).map("square")
    return even * x if y % 2 else even


@rule("exp2")
def power_of_two(t: Translator, x: Tensor) -> Tensor:
    return (x * math.log(2)).map("exp")


@rule("erfc")
def erfc(t: Translator, x: Tensor) -> Tensor:
    size = x.widen().map("abs")
    share = 1 / (1 + size / 2)
    tail = share * share.polynomial(_ERFC).map("exp") * (-size.map("square")).map("exp")
    return (x < 0).where(2 - tail, tail)


@rule("erf_inv")
def inverse_erf(t: Translator, x: Tensor) -> Tensor:
    x = x.widen()
    w = -(-x.map("square")).map("log1p")
    factor = (w < 5).where(
        (w - 2.5).polynomial(_ERF_INV_CENTRE), (w.map("sqrt") - 3).polynomial(_ERF_INV_TAILS)
    )
    return x.map("abs").equal(1).where(math.inf, factor) * x


@rule("is_finite")
def is_finite(t: Translator, x: Tensor) -> Tensor:
    return x.widen().map("abs") < math.inf


@rule("round")
def round_to_nearest(t: Translator, x: Tensor, *, rounding_method: Any) -> Tensor:
    even = x.map("round")
    if rounding_method.name == "TO_NEAREST_EVEN":
        return even
    return (x - even).map("abs").equal(0.5).where(x + x.map("sign") * 0.5, even)


@rule("clamp")
def clamp(t: Translator, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return x.maximum(low).minimum(high)


@rule("shift_left shift_right_logical shift_right_arithmetic")
def shift(t: Translator, x: Tensor, count: Tensor) -> Tensor:
    """The count is unsigned, and one past the width leaves only zeros, or only the sign."""
    name, last = t.equation.primitive.name, 8 * x.dtype.itemsize - 1
    count = _as_integers(count, "u")
    if name == "shift_right_arithmetic":
        return _as_integers(x, "i") >> _as_integers(count.minimum(last), "i")
    shifted = _as_integers(x, "u").map(name.removesuffix("_logical"), count.minimum(last))
    return select(t, count > last, shifted, t.constant(0, shifted.dtype))


@rule("clz")
def count_leading_zeros(t: Translator, x: Tensor) -> Tensor:
    x = _as_integers(x, "u")
    for step in range(x.dtype.itemsize.bit_length() + 2):
        x |= x >> 2**step
    return (~x).map("population_count")


def in_total_order(x: Tensor) -> Tensor:
    """Returns integers that compare as floats do from -NaN through -0 and 0 to NaN."""
    if kind(x.dtype) != "f":
        return x
    bits = _as_integers(x, "i")
    return (bits < 0).where(bits ^ int(np.iinfo(bits.dtype).max), bits)


@rule("nextafter")
def next_after(t: Translator, x: Tensor, y: Tensor) -> Tensor:
    bits = _as_integers(x, "i")
    one, sign = (t.constant(n, bits.dtype) for n in (1, np.iinfo(bits.dtype).min))
    stepped = (x < y).equal(x > 0).where(bits + one, bits - one)
    moved = bit_cast(x.equal(0).where(_as_integers(y, "i") & sign | one, stepped), x.dtype)
    return ((x < y) | (x > y)).where(moved, x.equal(y).where(y, math.nan))


@rule("eq_to le_to lt_to")
def compare_in_total_order(t: Translator, x: Tensor, y: Tensor) -> Tensor:
    function = _FUNCTIONS[t.equation.primitive.name.removesuffix("_to")]
    return t.map(function, in_total_order(x), in_total_order(y))


@rule("select_n")
def select(t: Translator, which: Tensor, *cases: Tensor) -> Tensor:
    if (known := uniform_value(which.value)) is not None:
        return cases[min(max(int(known), 0), len(cases) - 1)]
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = (which if which.dtype == BOOL else which >= number).where(case, chosen)
    return chosen


@rule("convert_element_type")
def convert(t: Translator, x: Tensor, *, new_dtype: DType) -> Tensor:
    """A float saturates as it becomes an integer, and NaN becomes 0."""
    dtype = t.result.dtype
    if kind(x.dtype) != "f" or kind(dtype) not in "iu":
        return x.astype(dtype)
    wide, limits = x.widen(), np.iinfo(dtype)
    beyond = np.float32(limits.max + 1)
    within = wide.map("clip", float(limits.min), float(np.nextafter(beyond, np.float32(0))))
    integers = wide.map("is_nan").where(0, within).astype(dtype)
    return (wide >= float(beyond)).where(t.constant(limits.max, dtype), integers)


@rule("bitcast_convert_type")
def reinterpret(t: Translator, x: Tensor, *, new_dtype: DType) -> Tensor:
    """Between types of two sizes, the narrow elements lie along a last axis, lowest first."""
    dtype = t.result.dtype
    if (old := x.dtype.itemsize) == (new := dtype.itemsize):
        return bit_cast(x, dtype)
    bits, wide = _as_integers(x, "u"), np.dtype(f"u{max(old, new)}")
    shifts = np.arange(0, 8 * wide.itemsize, 8 * min(old, new), dtype=wide)
    if new < old:
        return bit_cast((bits[..., None] >> shifts).astype(f"u{new}"), dtype)
    return bit_cast((bits.astype(wide) << shifts).sum(-1), dtype)


@rule("reduce_precision")
def reduce_precision(t: Translator, x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Tensor:
    if exponent_bits < (info := float_info(x.dtype)).nexp or mantissa_bits < info.nmant:
        raise RefusedError("it can keep only the precision that its type has: use a cast")
    return x


@rule("copy device_put name optimization_barrier sharding_constraint stop_gradient")
def identity(t: Translator, *operands: Tensor, **_: Any) -> Sequence[Tensor]:
    return operands
