"""Activations whose function bodies use float64, overflow, lose precision or hide a fused vertex.

Each is computed in float32 and rounded once.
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
    return (wide.map("relu") + (-wide.map("abs")).map("exp").map("log1p")).astype(x.dtype)


@rule("Mish")
def mish(x: Tensor) -> Tensor:
    wide = x.widen()
    return (wide * softplus(wide).map("tanh")).astype(x.dtype)


@rule("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    wide = x.widen()
    return (wide < 0).where(wide.map("expm1") * alpha, wide).astype(x.dtype)


@rule("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return (elu(x.widen(), alpha=alpha) * gamma).astype(x.dtype)


@rule("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    wide = x.widen()
    return (wide < 0).where((wide / alpha).map("expm1") * alpha, wide).astype(x.dtype)


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x.widen() * alpha + beta).map("clip", 0, 1).astype(x.dtype)


@rule("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    wide = x.widen()
    return (wide * hard_sigmoid(wide, alpha=1 / 6, beta=0.5)).astype(x.dtype)
