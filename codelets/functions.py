"""The table of elementwise functions. Each row defines both an `ipu` op and a kind of vertex.

The cycle counts are the estimates of Graphcore's PopLibs, for the functions that it lists.
"""

import math
from collections.abc import Callable
from enum import Flag, auto
from typing import Any, NamedTuple

import numpy as np

from ..target.dtypes import BOOL, BY_IR_NAME, Array, DType, kind, widen

# erf(x) = tanh(x * P(x * x)) on [-4, 4]: a minimax fit with a relative error under 1e-7.
ERF_POLYNOMIAL = (
    1.41894485e-07,
    -5.66903958e-06,
    8.7639926e-05,
    -6.19789687e-04,
    -1.91826844e-04,
    1.02769055e-01,
    1.12837927,
)
_ERF_SATURATES = 5.0
"""Here the fit is exactly 1, as it must be: a GELU multiplies what is missing by any large x."""
FLOAT8_MAX = 240.0
_ZEROS = np.zeros(1 << 25, np.uint8)
"""Zeros for `_relu`. They are never written, so they all map to one page, which stays cached."""


def _erf(x: Array, scale: float = 1.0) -> Array:
    """Returns erf(scale * x), which numpy lacks."""
    limit = _ERF_SATURATES / scale
    x = np.clip(x, -limit, limit)
    square = x * x
    degree = len(ERF_POLYNOMIAL) - 1
    terms = [c * scale ** (2 * (degree - i) + 1) for i, c in enumerate(ERF_POLYNOMIAL)]
    total = np.asarray(square * terms[0])
    for term in terms[1:-1]:
        total += term
        total *= square
    total += terms[-1]
    total *= x
    return np.tanh(total, out=total)


def _gate(x: Array, signed_gate: Array) -> Array:
    """Returns x * (1 + signed_gate) / 2, in the storage of `signed_gate`."""
    signed_gate *= 0.5
    signed_gate += 0.5
    signed_gate *= x
    return signed_gate


def _gelu_erf(x: Array) -> Array:
    return _gate(x, _erf(x, math.sqrt(0.5)))


def _gelu(x: Array) -> Array:
    scale = math.sqrt(2 / math.pi)
    inner = np.asarray(x * x)
    inner *= 0.044715 * scale
    inner += scale
    inner *= x
    return _gate(x, np.tanh(inner, out=inner))


def _sigmoid(x: Array) -> Array:
    total = np.asarray(np.exp(-x))
    total += 1
    return np.reciprocal(total, out=total)


def _divide(x: Array, y: Array, out: Array | None = None) -> Array:
    """Returns x / y. Integers round toward zero."""
    if x.dtype.kind == "f":
        return np.divide(x, y, out=out)
    return np.floor_divide(x - np.fmod(x, y), y, out=out)


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "u":
        return np.power(x, y)
    if x.dtype.kind == "f":
        # For a scalar exponent of 0.5 numpy takes a root, which differs at -inf and -0.0.
        roots = (y == 0.5).any()
        return np.power(
            np.where((y == 0.5) & ((x == 0) | np.isinf(x)), abs(x), x) if roots else x, y
        )
    # numpy rejects negative integer exponents, whose results truncate to 0 unless |x| is 1.
    magnitude = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, magnitude)


def _clip(x: Array, low: Array, high: Array) -> Array:
    return np.minimum(np.maximum(x, low), high)


def _relu(x: Array, out: Array | None = None) -> Array:
    # numpy vectorises a maximum of two arrays, but not one with a scalar.
    if x.flags.c_contiguous and x.nbytes <= _ZEROS.nbytes:
        return np.maximum(x, _ZEROS[: x.nbytes].view(x.dtype).reshape(x.shape), out=out)
    return np.maximum(x, 0, out=out)


def _where_positive(x: Array, y: Array) -> Array:
    return np.where(x > 0, y, 0)


def _rsqrt(x: Array) -> Array:
    return np.reciprocal(np.sqrt(x))


def _population_count(x: Array) -> Array:
    # numpy would count the bits of a negative number's magnitude.
    return np.bitwise_count(x.view(f"u{x.itemsize}"))


def _threefry(key: Array, counter: Array) -> Array:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011). Each 64 bits hold two words."""
    (k0, k1), (x, y) = (
        [np.atleast_1d(half).astype(np.uint32) for half in (wide >> np.uint64(32), wide)]
        for wide in (key.astype(np.uint64), counter.astype(np.uint64))
    )
    keys = k0, k1, k0 ^ k1 ^ np.uint32(0x1BD11BDA)
    x, y = x + k0, y + k1
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x += y
            y = (y << turn | y >> 32 - turn) ^ x
        x += keys[group % 3]
        y += keys[(group + 1) % 3] + np.uint32(group)
    hashed = x.astype(np.uint64) << np.uint64(32) | y
    return hashed.reshape(np.broadcast_shapes(key.shape, counter.shape)).astype(key.dtype)


def _to_float8(x: Array, factor: Array) -> Array:
    return np.clip(x * factor, -FLOAT8_MAX, FLOAT8_MAX)


class Fact(Flag):
    """What an analysis may rely on about a function. To leave one out loses only precision."""

    MONOTONE = auto()
    """It is monotone in each operand between 0, its `turns` and its `poles`."""
    EXACT = auto()
    """It never rounds."""
    ROUNDS_ONCE = auto()
    """It is correctly rounded, as are those that keep or give integers."""
    KEEPS_WHOLE = auto()
    """It gives an integer for integers."""
    GIVES_WHOLE = auto()
    """It always gives an integer, so its slope is 0."""
    NEVER_OVERFLOWS = auto()
    """Its result is no larger than 1 or than an operand."""
    SATURATES = auto()
    """It gives for an infinity what it gives for a large number."""


class Hazard(Flag):
    """How a function magnifies an operand's error, other than at its `poles`."""

    JUMPS = auto()
    """The least change can move its result by a whole unit."""
    PERIODIC = auto()
    EXPLODES = auto()
    """Its slope overflows for moderate operands."""


class Function(NamedTuple):
    """An elementwise function: what it accepts, its numpy body, its cost and how it behaves."""

    name: str
    arity: int
    kinds: str
    """The kinds of element that it takes (see `Element.kind`)."""
    body: Callable[..., Any]
    cycles: tuple[float, float, float]
    """The tile cycles for one element of float32, of float16 and of int32."""
    facts: Fact = Fact(0)
    hazards: Hazard = Hazard(0)
    poles: tuple[float, ...] = ()
    """The values of operand `pole_operand` at which the slope has no bound."""
    pole_operand: int = 0
    turns: tuple[float, ...] = ()
    """The points other than 0 at which it turns from falling to rising, or back."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The least and the greatest result."""
    is_predicate: bool = False
    """Whether the result is bool, whatever the operands are."""
    result: str | None = None
    """The IR's name for the type of the result, if it is neither bool nor that of the operands."""

    def result_dtype(self, dtype: DType) -> DType:
        return BOOL if self.is_predicate else BY_IR_NAME[self.result] if self.result else dtype

    def operand_dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return (BOOL, dtype, dtype) if self.name == "where" else (dtype,) * self.arity

    @property
    def takes_out(self) -> bool:
        """Whether the body can write its result to an array given as `out`."""
        return isinstance(self.body, np.ufunc) or self.body in (_relu, _divide)

    def accepts(self, dtype: DType) -> bool:
        return kind(dtype) in self.kinds

    def divides_integers(self, dtype: DType) -> bool:
        """Returns whether this is an integer division, whose last operand must not be zero."""
        return self.name in ("div", "fmod", "mod") and kind(dtype) != "f"

    def evaluate(self, *operands: Array) -> Array:
        """Applies the function. Narrow floats are computed in float32 and rounded once."""
        dtype = self.result_dtype(operands[-1].dtype)
        return np.asarray(self.body(*map(widen, operands))).astype(dtype, copy=False)


_NUMBER, _ANY = "fiu", "fiub"
_TRIGONOMETRIC, _ARC, _HYPERBOLIC = (2304, 25, 0), (136, 144.5, 0), (12, 6, 0)
_COMPARE, _COMPARE_OR_EQUAL, _POWER = (3.5, 2.25, 5.5), (3.5, 2.25, 6.5), (312, 325, 32)

_SMOOTH = Fact.MONOTONE
_IEEE = Fact.MONOTONE | Fact.ROUNDS_ONCE
_ARITHMETIC = Fact.MONOTONE | Fact.KEEPS_WHOLE
_EXACT = _ARITHMETIC | Fact.EXACT | Fact.NEVER_OVERFLOWS
_SELECTS = Fact.EXACT | Fact.NEVER_OVERFLOWS
_ROUNDING = Fact.MONOTONE | Fact.GIVES_WHOLE
_BOUNDED = Fact.MONOTONE | Fact.NEVER_OVERFLOWS
_SQUASHING = _BOUNDED | Fact.SATURATES
_UNIT, _ZERO, _GELU_LOWEST = (-1.0, 1.0), (0.0,), (-0.752,)

FUNCTIONS = {
    row.name: row
    for row in (
        Function("neg", 1, _NUMBER, np.negative, (1, 0.5, 6), _EXACT),
        Function("abs", 1, _NUMBER, np.abs, (5, 5, 6), _EXACT, limits=(0.0, math.inf)),
        Function("sign", 1, _NUMBER, np.sign, (4.5, 2.25, 9), _ROUNDING | Fact.SATURATES),
        Function("square", 1, _NUMBER, np.square, (1, 0.5, 2.5), _ARITHMETIC),
        Function("relu", 1, _NUMBER, _relu, (1.5, 0.75, 7), _EXACT),
        Function("exp", 1, "f", np.exp, (3, 1, 0), _SMOOTH, Hazard.EXPLODES),
        Function("expm1", 1, "f", np.expm1, (4, 1.5, 0), _SMOOTH, Hazard.EXPLODES),
        Function("log", 1, "f", np.log, (6, 1, 0), _SMOOTH, poles=_ZERO),
        Function("log1p", 1, "f", np.log1p, (7, 1.5, 0), _SMOOTH, poles=(-1.0,)),
        Function("sqrt", 1, "f", np.sqrt, (5, 5.75, 0), _IEEE | _BOUNDED, poles=_ZERO),
        Function("rsqrt", 1, "f", _rsqrt, (4, 4.75, 0), _SMOOTH, poles=_ZERO),
        Function("cbrt", 1, "f", np.cbrt, _POWER, _SMOOTH, poles=_ZERO),
        Function("reciprocal", 1, "f", np.reciprocal, (3, 3.75, 0), _IEEE, poles=_ZERO),
        Function("sigmoid", 1, "f", _sigmoid, (6, 1.5, 0), _SQUASHING, limits=(0.0, 1.0)),
        Function("tanh", 1, "f", np.tanh, (6, 1, 0), _SQUASHING, limits=_UNIT),
        Function("erf", 1, "f", _erf, (41, 13, 0), _SQUASHING, limits=_UNIT),
        Function("gelu", 1, "f", _gelu, (12, 4, 0), _BOUNDED, turns=_GELU_LOWEST),
        Function("gelu_erf", 1, "f", _gelu_erf, (22, 16, 0), _BOUNDED, turns=_GELU_LOWEST),
        Function("floor", 1, "f", np.floor, (3, 1.5, 0), _ROUNDING, Hazard.JUMPS),
        Function("ceil", 1, "f", np.ceil, (3, 1.5, 0), _ROUNDING, Hazard.JUMPS),
        Function("round", 1, "f", np.rint, (3, 1.5, 0), _ROUNDING, Hazard.JUMPS),
        Function("sin", 1, "f", np.sin, _TRIGONOMETRIC, hazards=Hazard.PERIODIC, limits=_UNIT),
        Function("cos", 1, "f", np.cos, _TRIGONOMETRIC, hazards=Hazard.PERIODIC, limits=_UNIT),
        Function("tan", 1, "f", np.tan, _TRIGONOMETRIC, hazards=Hazard.PERIODIC),
        Function("asin", 1, "f", np.arcsin, _ARC, _SMOOTH, poles=_UNIT),
        Function("acos", 1, "f", np.arccos, _ARC, _SMOOTH, poles=_UNIT),
        Function("atan", 1, "f", np.arctan, _ARC, _SMOOTH | Fact.SATURATES),
        Function("sinh", 1, "f", np.sinh, _HYPERBOLIC, _SMOOTH, Hazard.EXPLODES),
        Function("cosh", 1, "f", np.cosh, _HYPERBOLIC, _SMOOTH, Hazard.EXPLODES),
        Function("asinh", 1, "f", np.arcsinh, _HYPERBOLIC, _SMOOTH),
        Function("acosh", 1, "f", np.arccosh, _HYPERBOLIC, _SMOOTH, poles=(1.0,)),
        Function("atanh", 1, "f", np.arctanh, _HYPERBOLIC, _SMOOTH, poles=_UNIT),
        Function("is_nan", 1, "f", np.isnan, _COMPARE, is_predicate=True),
        Function("is_inf", 1, "f", np.isinf, _COMPARE, is_predicate=True),
        Function("not", 1, "iub", np.invert, (0, 0, 7)),
        Function("population_count", 1, "iu", _population_count, (0, 0, 7)),
        Function("add", 2, _NUMBER, np.add, (1.5, 0.75, 7), _ARITHMETIC),
        Function("sub", 2, _NUMBER, np.subtract, (1.5, 0.75, 7), _ARITHMETIC),
        Function("mul", 2, _NUMBER, np.multiply, (1.5, 0.75, 7), _ARITHMETIC),
        Function("div", 2, _NUMBER, _divide, (5, 5.25, 277), _IEEE, poles=_ZERO, pole_operand=1),
        # A quantiser's division. No pass merges it with its neighbours, which would move a tie.
        Function("strict_div", 2, "f", np.divide, (5, 5.25, 0), _IEEE, poles=_ZERO, pole_operand=1),
        # The chip's cast to float8, which scales on the way, and saturates.
        Function("to_float8", 2, "f", _to_float8, (0.5, 0.5, 0), result="f8E4M3FNUZ"),
        Function("pow", 2, _NUMBER, _power, _POWER, _SMOOTH, Hazard.EXPLODES, poles=_ZERO),
        Function("fmod", 2, _NUMBER, np.fmod, (66.5, 75, 292), hazards=Hazard.JUMPS),
        Function("mod", 2, _NUMBER, np.mod, (66.5, 75, 292), hazards=Hazard.JUMPS),
        Function("max", 2, _ANY, np.maximum, (1.5, 1, 7), _EXACT),
        Function("min", 2, _ANY, np.minimum, (1.5, 1, 7), _EXACT),
        # The gradient of a ReLU, which PopLibs computes with a vector's mask, at the ReLU's cost.
        Function("where_positive", 2, "f", _where_positive, (1.5, 0.75, 0), _SELECTS),
        Function("atan2", 2, "f", np.arctan2, _ARC, poles=_ZERO, limits=(-math.pi, math.pi)),
        Function("and", 2, "iub", np.bitwise_and, (0, 0, 7)),
        Function("or", 2, "iub", np.bitwise_or, (0, 0, 7)),
        Function("xor", 2, "iub", np.bitwise_xor, (0, 0, 7)),
        Function("shift_left", 2, "iu", np.left_shift, (0, 0, 7)),
        Function("shift_right", 2, "iu", np.right_shift, (0, 0, 7)),
        # A round takes an add, an xor and three instructions to rotate. With 64 bits, 126 in all.
        Function("threefry", 2, "iu", _threefry, (0, 0, 80)),
        Function("equal", 2, _ANY, np.equal, _COMPARE, is_predicate=True),
        Function("not_equal", 2, _ANY, np.not_equal, (5, 2.75, 5.5), is_predicate=True),
        Function("less", 2, _ANY, np.less, _COMPARE, is_predicate=True),
        Function("less_equal", 2, _ANY, np.less_equal, _COMPARE_OR_EQUAL, is_predicate=True),
        Function("greater", 2, _ANY, np.greater, _COMPARE, is_predicate=True),
        Function("greater_equal", 2, _ANY, np.greater_equal, _COMPARE_OR_EQUAL, is_predicate=True),
        Function("where", 3, _ANY, np.where, (5, 5, 5), _EXACT),
        Function("clip", 3, _NUMBER, _clip, (1, 0.5, 7), _EXACT | Fact.SATURATES),
    )
}


def convert(array: Array, dtype: DType) -> Array:
    """Casts `array` as C does: floats truncate to integers, integers wrap, nothing saturates."""
    return widen(array).astype(dtype)
