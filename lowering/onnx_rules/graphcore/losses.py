"""Losses. `reduction` is "Sum", "Mean" or "None"."""

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from .table import graphcore_rule

_REDUCTIONS = ("Sum", "Mean", "None")


def _checked(reduction: str) -> str:
    require(reduction in _REDUCTIONS, f"the reduction {reduction!r} is not Sum, Mean or None")
    return reduction.lower()


@graphcore_rule("IdentityLoss")
def identity_loss(x: Tensor, *, reduction: str = "Mean") -> Tensor:
    if _checked(reduction) == "none":
        return x
    return x.mean() if reduction == "Mean" else x.widen().sum().astype(x.dtype)


@graphcore_rule("L1")
def l1_loss(x: Tensor, *, reduction: str = "Mean", **weight: float) -> Tensor:
    require(weight.keys() == {"lambda"}, f"it needs the attribute 'lambda', and has {list(weight)}")
    loss = identity_loss(x.widen().map("abs"), reduction=reduction)
    return (loss * weight["lambda"]).astype(x.dtype)


@graphcore_rule("Nll")
def nll_loss(
    x: Tensor,
    labels: Tensor,
    *,
    reduction: str = "Mean",
    ignoreIndex: int | None = None,
    inputIsLogProbability: int = 0,
) -> Tensor:
    options = {"ignore_index": ignoreIndex, "log_input": bool(inputIsLogProbability)}
    return x.builder.op(ipu.NllOp, x, labels, reduction=_checked(reduction), **options)
