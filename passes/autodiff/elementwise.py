"""Gradients of the elementwise ops, as tables."""

import math
from collections.abc import Callable

from ...dialects import ipu
from ...dialects.ipu import Tensor
from .tape import Gradients, gradient, unbroadcast, zeros_like


def _gelu(x: Tensor) -> Tensor:
    scale, cubic = math.sqrt(2 / math.pi), 0.044715
    gate = ((x * x * cubic + 1) * x * scale).map("tanh")
    return (gate + 1 + x * (1 - gate * gate) * (x * x * (3 * cubic) + 1) * scale) * 0.5


def _gelu_erf(x: Tensor) -> Tensor:
    density = (x * x * -0.5).map("exp") * (1 / math.sqrt(2 * math.pi))
    return ((x * math.sqrt(0.5)).map("erf") + 1) * 0.5 + x * density


_UNARY: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "neg": lambda g, y, x: -g,
    "abs": lambda g, y, x: g * x.map("sign"),
    "square": lambda g, y, x: g * x * 2,
    "relu": lambda g, y, x: (y > 0).where(g, 0),
    "exp": lambda g, y, x: g * y,
    "expm1": lambda g, y, x: g * x.map("exp"),
    "log": lambda g, y, x: g / x,
    "log1p": lambda g, y, x: g / (x + 1),
    "sqrt": lambda g, y, x: g / (y * 2),
    "rsqrt": lambda g, y, x: g * y / x * -0.5,
    "reciprocal": lambda g, y, x: -g * y * y,
    "sigmoid": lambda g, y, x: g * y * (1 - y),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "erf": lambda g, y, x: g * (-x * x).map("exp") * (2 / math.sqrt(math.pi)),
    "gelu": lambda g, y, x: g * _gelu(x.widen()).astype(x.dtype),
    "gelu_erf": lambda g, y, x: g * _gelu_erf(x.widen()).astype(x.dtype),
    "sin": lambda g, y, x: g * x.map("cos"),
    "cos": lambda g, y, x: -g * x.map("sin"),
    "tan": lambda g, y, x: g * (y * y + 1),
    "asin": lambda g, y, x: g * (1 - x * x).map("rsqrt"),
    "acos": lambda g, y, x: -g * (1 - x * x).map("rsqrt"),
    "atan": lambda g, y, x: g / (x * x + 1),
    "sinh": lambda g, y, x: g * x.map("cosh"),
    "cosh": lambda g, y, x: g * x.map("sinh"),
    "asinh": lambda g, y, x: g * (x * x + 1).map("rsqrt"),
    "acosh": lambda g, y, x: g * (x * x - 1).map("rsqrt"),
    "atanh": lambda g, y, x: g / (1 - x * x),
}
"""From the result's gradient, the result and the operand."""
_STEPS = ("sign", "floor", "ceil", "round")


def _power(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    by_base = b.equal(0).where(0, g * b * a ** (b - 1))
    return by_base, (a.equal(0) & (b >= 0)).where(0, g * y * a.map("log"))


def _remainder(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return g, -g * ((a - y) / b).map("round")


def _extremum(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    """A tie shares the gradient."""
    share = a.equal(b).where(g * 0.5, g)
    return a.equal(y).where(share, 0), b.equal(y).where(share, 0)


def _atan2(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    scaled = g / (a * a + b * b)
    return scaled * b, -scaled * a


def _clip(g: Tensor, y: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Gradients:
    """At a bound, the gradient goes to `x`."""
    above = x.maximum(low) > high
    return x.equal(y).where(g, 0), ((x < low) & ~above).where(g, 0), above.where(g, 0)


_SEVERAL: dict[str, Callable[..., Gradients]] = {
    "pow": _power,
    "fmod": _remainder,
    "mod": _remainder,
    "max": _extremum,
    "min": _extremum,
    "atan2": _atan2,
    "clip": _clip,
}
_BINARY: dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], Gradients]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -g * y / b),
    "strict_div": lambda g, y, a, b: (g / b, -g * y / b),
}


@gradient(ipu.MapOp)
def map_gradient(op: ipu.MapOp, g: Tensor, y: Tensor, *operands: Tensor) -> Gradients:
    name = op.FUNCTION.name
    if name in _STEPS:
        return [zeros_like(y)]
    if name in _UNARY:
        return [_UNARY[name](g, y, *operands)]
    if name == "where":
        full = None, operands[0].where(g, 0), operands[0].where(0, g)
    else:
        full = (_BINARY | _SEVERAL)[name](g, y, *operands)
    pairs = zip(full, operands, strict=True)
    return [None if each is None else unbroadcast(each, x.shape) for each, x in pairs]


@gradient(ipu.CastOp)
def cast_gradient(op: ipu.CastOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [g.astype(x.dtype)]


@gradient(ipu.TapOp)
def tap_gradient(op: ipu.TapOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [g]
