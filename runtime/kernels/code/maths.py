"""The elementwise functions on vectors. Each follows its row of `codelets.functions`.

On a sample of all float32, `exp` and `log` are within 2 units in the last place of the true value,
`tanh` and `sigmoid` within 3, and `erf` within 6. A GELU is within 3 units of its argument's last
place. `pow` is the C library's.
"""

import math
from collections.abc import Callable, Sequence

from ....codelets.bits import FRACTION_BITS, GOLDEN_RATIO, LAST_SHIFT, MIXING_ROUNDS
from ....codelets.functions import ERF_POLYNOMIAL, FLOAT8_MAX
from ....target.dtypes import FLOAT16, FLOAT32, INT32, DType
from .builder import Value

_LN2_HIGH = 0.693359375
"""The first 9 bits of ln 2, whose product with an exponent is exact."""
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP_RANGE = -104.0, 89.0
"""Below this range exp is 0 in float32, and above it infinite."""
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(7, -1, -1))
_TANH_SERIES = (21844 / 6081075, -1382 / 155925, 62 / 2835, -17 / 315, 2 / 15, -1 / 3)
_TANH_SERIES_LIMIT = 0.45
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_FLOAT8_LEAST_NORMAL = 2.0**-7
_SQRT_HALF_BITS = 0x3F3504F3
_HALF_OVERFLOW_BITS, _INFINITY_BITS = 0x477FF000, 0x7F800000
"""The float32 65520, from which on a float16 is infinite, and the float32 infinity."""


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluates by Horner's rule, from the coefficient of the highest power."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS).bits_as(FLOAT32)


def exp(x: Value) -> Value:
    """Returns 2^n e^r, where x = n ln 2 + r."""
    # Some CPUs are slow to underflow, and a softmax's mask would make them do it often.
    vanishes = x < _EXP_RANGE[0]
    x = vanishes.select(0, x).at_most(_EXP_RANGE[1])
    n = (x * math.log2(math.e)).intrinsic("roundeven")
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    # Two factors reach the subnormals and the largest floats, where one would not.
    whole = n.to(INT32)
    half = whole >> 1
    scaled = _polynomial(r, _EXP_SERIES) * _power_of_two(half) * _power_of_two(whole - half)
    return vanishes.select(0, scaled)


def log(x: Value) -> Value:
    """Returns n ln 2 + 2 atanh(f / (2 + f)), where x = 2^n (1 + f) and |f| is least."""
    is_subnormal = x < 2.0 ** (1 - _EXPONENT_BIAS)
    bits = is_subnormal.select(x * 2.0**_MANTISSA_BITS, x).bits_as(INT32)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    f = (bits - (exponent << _MANTISSA_BITS)).bits_as(FLOAT32) - 1
    n = is_subnormal.select(exponent - _MANTISSA_BITS, exponent).to(FLOAT32)
    s = f / (f + 2)
    square = s * s
    # As 2 s = f - s f, the largest term is the exact f.
    rest = s * square.fma(_polynomial(square, (2 / 9, 2 / 7, 2 / 5, 2 / 3)), -f)
    finite = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, rest) + f)
    otherwise = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(finite, otherwise)


def tanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    square = size * size
    near_zero = (size * square).fma(_polynomial(square, _TANH_SERIES), size)
    decay = exp(size.at_most(10) * -2)
    magnitude = (size < _TANH_SERIES_LIMIT).select(near_zero, (1 - decay) / (decay + 1))
    return magnitude.intrinsic("copysign", x)


def _erf(x: Value) -> Value:
    return tanh(x * _polynomial(x * x, ERF_POLYNOMIAL))


def _gate(x: Value, coefficients: Sequence[float]) -> Value:
    """Returns x (1 + tanh(u)) / 2, which is x / (1 + e^-2u), for u = x P(x^2)."""
    return x / (exp(x * _polynomial(x * x, [-2 * c for c in coefficients])) + 1)


def _gelu(x: Value) -> Value:
    return _gate(x, [c * math.sqrt(2 / math.pi) for c in (0.044715, 1)])


def _gelu_erf(x: Value) -> Value:
    terms = enumerate(reversed(ERF_POLYNOMIAL))
    return _gate(x, [c * math.sqrt(0.5) ** (2 * degree + 1) for degree, c in terms][::-1])


def _is_nan(x: Value) -> Value:
    return ~x.equals(x)


def _abs(x: Value) -> Value:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, _is_nan(x).select(x, 0)))


def _maximum(x: Value, y: Value) -> Value:
    return _is_nan(y).select(y, (y > x).select(y, x))


def _minimum(x: Value, y: Value) -> Value:
    return _is_nan(y).select(y, (y < x).select(y, x))


def _to_float8(x: Value, factor: Value) -> Value:
    x = _minimum(_maximum(x * factor, x.like(-FLOAT8_MAX)), x.like(FLOAT8_MAX))
    # Adding a number whose last place matches that of x in float8 rounds off the extra bits.
    binade = (x.bits_as(INT32) & (0xFF << _MANTISSA_BITS)).bits_as(FLOAT32)
    magic = _maximum(binade, x.like(_FLOAT8_LEAST_NORMAL)) * (1.5 * 2.0 ** (_MANTISSA_BITS - 3))
    return (x + magic) - magic


def _shift(x: Value, count: Value, left: bool) -> Value:
    """Shifts as numpy does, where a count that is out of range shifts every bit out."""
    last = 8 * x.dtype.itemsize - 1
    in_range = (count & ~last).equals(0)
    if x.dtype.kind == "i" and not left:
        return x >> in_range.select(count, last)
    return in_range.select(x << count if left else x >> count, 0)


_UNARY: dict[str, Callable[[Value], Value]] = {
    "neg": lambda x: -x,
    "abs": _abs,
    "sign": _sign,
    "square": lambda x: x * x,
    "relu": lambda x: (x <= 0).select(0, x),
    "exp": exp,
    "log": log,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (exp(-x) + 1),
    "tanh": tanh,
    "erf": _erf,
    "gelu": _gelu,
    "gelu_erf": _gelu_erf,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("roundeven"),
    "is_nan": _is_nan,
    "is_inf": lambda x: _abs(x).equals(math.inf),
    "not": lambda x: ~x,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "strict_div": lambda x, y: x / y,
    "to_float8": _to_float8,
    "where_positive": lambda x, y: (x > 0).select(y, 0),
    "pow": lambda x, y: x.intrinsic("pow", y),
    "max": _maximum,
    "min": _minimum,
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: x ^ y,
    "shift_left": lambda x, y: _shift(x, y, left=True),
    "shift_right": lambda x, y: _shift(x, y, left=False),
    "equal": lambda x, y: x.equals(y),
    "not_equal": lambda x, y: ~x.equals(y),
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "greater": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
}
_TERNARY: dict[str, Callable[[Value, Value, Value], Value]] = {
    "where": lambda condition, x, y: condition.select(x, y),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
}
VECTOR_FUNCTIONS: dict[str, Callable[..., Value]] = {**_UNARY, **_BINARY, **_TERNARY}
"""The functions that have a kernel. They take and give float16 values as float32."""


def has_vector_form(function: str, dtype: DType) -> bool:
    """Returns whether a kernel can apply one of `codelets.functions` to operands of `dtype`."""
    return function in VECTOR_FUNCTIONS and (dtype.kind == "f" or function not in ("div", "pow"))


def _mix(state: Value) -> Value:
    for shift, multiplier in MIXING_ROUNDS:
        state = (state ^ state >> shift) * multiplier
    return state ^ state >> LAST_SHIFT


def uniform_at(seed: Value, place: Value) -> Value:
    """Returns the very numbers that `codelets.bits.uniform_at` does."""
    step = int(GOLDEN_RATIO)
    bits = _mix(_mix(seed + step) + (place.to(seed.dtype) + 1) * step)
    return (bits >> 64 - FRACTION_BITS).to(INT32).to(FLOAT32) * 2.0**-FRACTION_BITS


def widen(x: Value) -> Value:
    """Returns float16 as float32, and any other type as it is."""
    return x.to(FLOAT32) if x.dtype == FLOAT16 else x


def overflows_half(x: Value) -> Value:
    """Returns whether `x` is finite, and would round to an infinite float16."""
    # Infinities and NaNs wrap round to negative numbers, so that one comparison is enough.
    shift = (1 << 31) - _INFINITY_BITS
    size = x.to(FLOAT32).bits_as(INT32) & (1 << 31) - 1
    return size + shift >= _HALF_OVERFLOW_BITS + shift


def is_saturated(quarter: Value) -> Value:
    return _abs(quarter).equals(FLOAT8_MAX)


def cast(x: Value, dtype: DType) -> Value:
    """Converts as `codelets.functions.convert` does, and then widens."""
    if dtype == FLOAT16:
        return x.to(FLOAT32).to(FLOAT16).to(FLOAT32)
    is_narrowed = x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < INT32.itemsize
    return (x.to(INT32) if is_narrowed else x).to(dtype)
