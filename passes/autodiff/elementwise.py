"""Gradients of the elementwise ops, as tables."""

import math
from collections.abc import Callable

from xdsl.ir import SSAValue

from ...analysis.graph.values import ValueBounds
from ...codelets.functions import Fact, Hazard
from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...dialects.ipu.constants import uniform_value
from ...errors import UnsupportedError
from ...target.dtypes import FLOAT32
from .tape import Gradients, gradient, unbroadcast, zeros_like


def _gelu_derivative(x: Tensor) -> Tensor:
    scale, cubic = math.sqrt(2 / math.pi), 0.044715
    gate = ((x * x * cubic + 1) * x * scale).map("tanh")
    return (gate + 1 + x * (1 - gate * gate) * (x * x * (3 * cubic) + 1) * scale) * 0.5


def _gelu_erf_derivative(x: Tensor) -> Tensor:
    density = (x * x * -0.5).map("exp") * (1 / math.sqrt(2 * math.pi))
    return ((x * math.sqrt(0.5)).map("erf") + 1) * 0.5 + x * density


def _least(value: SSAValue) -> float:
    """Returns a lower bound on `value` from the last few ops, as in a variance plus an epsilon."""
    return ValueBounds(depth=10)[value].low


def _at_norm_of_zero(g: Tensor, x: Tensor) -> Tensor:
    """Returns `g`, the gradient that a root gives `x`, with 0 where `x` is a norm at its minimum.

    The root's slope is infinite there, and that of the powers under it is 0.
    """
    return x.equal(0).where(0, g) if _least(x.value) == 0 else g


def _widened(g: Tensor, x: Tensor, slope: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns `g * slope(x)`, for a slope whose steps would overflow a narrow float."""
    return g * slope(x.widen()).astype(x.dtype)


def _square(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Returns the gradient of a square. That from a sum is doubled before it is broadcast."""
    if isinstance(repeats := g.value.owner, ipu.BroadcastOp) and g.dtype == FLOAT32:
        return x * (g.builder.tensor(repeats.input) * 2)
    return g * x * 2


_UNARY: dict[type[ipu.MapOp], Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    ipu.NegOp: lambda g, y, x: -g,
    ipu.AbsOp: lambda g, y, x: g * x.map("sign"),
    ipu.SquareOp: _square,
    ipu.ReluOp: lambda g, y, x: (y > 0).where(g, 0),
    ipu.ExpOp: lambda g, y, x: g * y,
    ipu.Expm1Op: lambda g, y, x: g * x.map("exp"),
    ipu.LogOp: lambda g, y, x: g / x,
    ipu.Log1pOp: lambda g, y, x: g / (x + 1),
    ipu.SqrtOp: lambda g, y, x: _at_norm_of_zero(g / (y * 2), x),
    ipu.RsqrtOp: lambda g, y, x: g * y / x * -0.5,
    ipu.CbrtOp: lambda g, y, x: g / (y * y * 3),
    ipu.ReciprocalOp: lambda g, y, x: -g * y * y,
    ipu.SigmoidOp: lambda g, y, x: g * y * (1 - y),
    ipu.TanhOp: lambda g, y, x: g * (1 - y * y),
    ipu.ErfOp: lambda g, y, x: g * (-x * x).map("exp") * (2 / math.sqrt(math.pi)),
    ipu.GeluOp: lambda g, y, x: _widened(g, x, _gelu_derivative),
    ipu.GeluErfOp: lambda g, y, x: _widened(g, x, _gelu_erf_derivative),
    ipu.SinOp: lambda g, y, x: g * x.map("cos"),
    ipu.CosOp: lambda g, y, x: -g * x.map("sin"),
    ipu.TanOp: lambda g, y, x: g * (y * y + 1),
    ipu.AsinOp: lambda g, y, x: g * (1 - x * x).map("rsqrt"),
    ipu.AcosOp: lambda g, y, x: -g * (1 - x * x).map("rsqrt"),
    ipu.AtanOp: lambda g, y, x: g / (x * x + 1),
    ipu.SinhOp: lambda g, y, x: g * x.map("cosh"),
    ipu.CoshOp: lambda g, y, x: g * x.map("sinh"),
    ipu.AsinhOp: lambda g, y, x: _widened(g, x, lambda x: (x * x + 1).map("rsqrt")),
    ipu.AcoshOp: lambda g, y, x: _widened(g, x, lambda x: (x * x - 1).map("rsqrt")),
    ipu.AtanhOp: lambda g, y, x: g / (1 - x * x),
}
"""Each gives the operand's gradient, from the result's gradient, the result and the operand."""


def _power(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    by_base = b.equal(0).where(0, g * b * a ** (b - 1))
    if (exponent := uniform_value(b.value)) is not None and 0 < exponent < 1:
        by_base = _at_norm_of_zero(by_base, a)
    return by_base, (a.equal(0) & (b >= 0)).where(0, g * y * a.map("log"))


def _remainder(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return g, -g * ((a - y) / b).map("round")


def _extremum(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    """Returns the gradients of a max or a min. Operands that tie get half each."""
    share = a.equal(b).where(g * 0.5, g)
    return a.equal(y).where(share, 0), b.equal(y).where(share, 0)


def _atan2(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    a, b = a.widen(), b.widen()
    square = a * a + b * b
    scaled = square.equal(0).where(0, g.widen() / square)
    return (scaled * b).astype(g.dtype), (-scaled * a).astype(g.dtype)


def _clip(g: Tensor, y: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Gradients:
    """Returns the gradients of a clip. Where `x` equals a bound, `x` gets the gradient."""
    ordered = low <= high
    takers = x.equal(y) & ordered, (x < low) & (low < high), (x > high) | ~ordered
    return [taker.where(g, 0) for taker in takers]


def _where(g: Tensor, y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return None, condition.where(g, 0), condition.where(0, g)


_BINARY: dict[type[ipu.MapOp], Callable[[Tensor, Tensor, Tensor, Tensor], Gradients]] = {
    ipu.AddOp: lambda g, y, a, b: (g, g),
    ipu.SubOp: lambda g, y, a, b: (g, -unbroadcast(g, b.shape)),
    ipu.MulOp: lambda g, y, a, b: (g * b, g * a),
    ipu.DivOp: lambda g, y, a, b: (g / b, -g * y / b),
    ipu.StrictDivOp: lambda g, y, a, b: (g / b, -g * y / b),
    ipu.PowOp: _power,
    ipu.FmodOp: _remainder,
    ipu.ModOp: _remainder,
    ipu.MaxOp: _extremum,
    ipu.MinOp: _extremum,
    ipu.Atan2Op: _atan2,
    ipu.WherePositiveOp: lambda g, y, a, b: (zeros_like(y), a.map("where_positive", g)),
}
"""Each gives the operands' gradients, from the result's gradient, the result and the operands."""

_TERNARY = {ipu.ClipOp: _clip, ipu.WhereOp: _where}


def _is_steep(op: ipu.MapOp) -> bool:
    """Whether the slope of `op` may be infinite or NaN although its operands are finite."""
    function = op.FUNCTION
    if Hazard.EXPLODES in function.hazards or len(function.poles) > 1:
        return True
    if not function.poles or isinstance(op, ipu.Atan2Op):  # its rule has a guard of its own
        return False
    return _least(op.operands[function.pole_operand]) <= max(0, *function.poles)


@gradient(ipu.MapOp)
def map_gradient(op: ipu.MapOp, g: Tensor, y: Tensor, *operands: Tensor) -> Gradients:
    op_class = type(op)
    if Fact.GIVES_WHOLE in op.FUNCTION.facts:
        return [zeros_like(y)]
    if op_class in _UNARY:
        full = [_UNARY[op_class](g, y, *operands)]
    elif formula := _BINARY.get(op_class) or _TERNARY.get(op_class):
        full = formula(g, y, *operands)
    else:
        raise UnsupportedError(f"{op.name} has no gradient, and lies on the way to the loss")
    if _is_steep(op):
        # An element that the loss ignores, as on the unchosen side of a where, must not give NaN.
        ignored = g.equal(0)
        full = [None if each is None else ignored.where(0, each) for each in full]
    pairs = zip(full, operands, strict=True)
    return [None if each is None else unbroadcast(each, x.shape) for each, x in pairs]


@gradient(ipu.CastOp)
def cast_gradient(op: ipu.CastOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [g.astype(x.dtype)]


@gradient(ipu.GradientMarkerOp)
def marker_gradient(op: ipu.GradientMarkerOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [g]


@gradient(ipu.SurrogateOp)
def surrogate_gradient(
    op: ipu.SurrogateOp, g: Tensor, y: Tensor, x: Tensor, stand_in: Tensor
) -> Gradients:
    return None, g.astype(stand_in.dtype)
