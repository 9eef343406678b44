"""Activations whose function bodies use float64, overflow, lose precision or hide a fused vertex.

Each of several steps is computed in float32 and rounded once. Where the steps' derivatives would
give another slope than PyTorch's, at a kink or far out, the rule states its own.
"""

from ...dialects.ipu import Tensor
from ...errors import UnsupportedOnTilesError
from .registry import rule

_GELUS = {"none": "gelu_erf", "tanh": "gelu"}


@rule("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if approximate not in _GELUS:
        raise UnsupportedOnTilesError(f"the approximation {approximate!r} is unknown")
    return x.map(_GELUS[approximate])


@rule("Softplus")
def softplus(x: Tensor) -> Tensor:
    wide = x.widen()
    y = wide.map("relu") + (-wide.map("abs")).map("exp").map("log1p")
    return y.with_slope(wide, wide.map("sigmoid")).astype(x.dtype)


@rule("Mish")
def mish(x: Tensor) -> Tensor:
    wide = x.widen()
    return (wide * softplus(wide).map("tanh")).astype(x.dtype)


@rule("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    wide = x.widen()
    y = (wide < 0).where(wide.map("expm1") * alpha, wide)
    return y.with_slope(wide, (wide > 0).where(1, wide.map("exp") * alpha)).astype(x.dtype)


@rule("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return (elu(x.widen(), alpha=alpha) * gamma).astype(x.dtype)


@rule("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    wide = x.widen()
    y = (wide < 0).where((wide / alpha).map("expm1") * alpha, wide)
    return y.with_slope(wide, (wide > 0).where(1, (wide / alpha).map("exp"))).astype(x.dtype)


@rule("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    negative, scaled = x < 0, slope * x
    return negative.where(scaled, x).with_gradient_of((x > 0).where(x, scaled))


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return parametric_relu(x, x.builder.constant(alpha, x.dtype))


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    wide = x.widen()
    y = (wide * alpha + beta).map("clip", 0, 1)
    return y.with_gradient_of(((y > 0) & (y < 1)).where(wide * alpha, 0)).astype(x.dtype)


@rule("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    wide = x.widen()
    return (wide * hard_sigmoid(wide, alpha=1 / 6, beta=0.5)).astype(x.dtype)
