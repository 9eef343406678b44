"""Losses. `reduction` is "Sum", "Mean" or "None"."""

import numpy as np

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from ....target.dtypes import FLOAT16, FLOAT32, INT32
from .table import graphcore_rule

_REDUCTIONS = ("Sum", "Mean", "None")
_LOSS_TYPES = {"UNDEFINED": None, "FLOAT": FLOAT32, "FLOAT16": FLOAT16}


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


_IMPOSSIBLE = -1e30
"""Stands for the logarithm of zero, whose gradients would be NaN."""


@graphcore_rule("Ctc")
def ctc_loss(
    x: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    *,
    reduction: str = "Mean",
    blank: int = 0,
    outDataType: str = "UNDEFINED",
    zeroInfinity: int = 0,
) -> Tensor:
    """The connectionist temporal classification loss of log-probabilities `[T, N, C]`.

    Its gradient is PyTorch's, which takes them to be a log-softmax, and so adds the probabilities.
    """
    require(x.rank == 3 and targets.rank == 2, "it takes [T, N, C] scores and [N, S] targets")
    graph, (steps, batch, classes) = x.builder, x.shape
    rows = {targets.shape[:1], input_lengths.shape, target_lengths.shape}
    require(rows == {(batch,)}, f"the targets and the lengths must be for a batch of {batch}")
    require(0 <= blank < classes, f"the blank {blank} is not among the {classes} classes")
    require(outDataType in _LOSS_TYPES, f"outDataType must be one of {list(_LOSS_TYPES)}")
    times, sizes, wide = input_lengths.astype(INT32), target_lengths.astype(INT32), x.widen()
    loss = -_log_likelihood(wide, targets.astype(INT32), times, sizes, blank)
    is_live = (graph.iota(steps)[:, None] < times)[..., None]
    loss = loss.with_gradient_of(loss + is_live.where(wide, _IMPOSSIBLE).map("exp").sum((0, 2)))
    loss = (loss > -_IMPOSSIBLE / 2).where(0 if zeroInfinity else np.inf, loss)
    if reduction == "Mean":
        loss = loss / sizes.maximum(1).astype(FLOAT32)
    return identity_loss(loss, reduction=reduction).astype(_LOSS_TYPES[outDataType] or x.dtype)


def _log_likelihood(x: Tensor, targets: Tensor, times: Tensor, sizes: Tensor, blank: int) -> Tensor:
    """The forward algorithm, over states that are the targets with a blank around each."""
    graph, (steps, batch, _), length = x.builder, x.shape, targets.shape[1]
    labels = (graph.iota(length) < sizes[:, None]).where(targets, blank)
    states = graph.pad(labels, [1], [1], blank, strides=[2])
    positions = graph.iota(states.shape[1])
    may_skip = states.not_equal(graph.pad(states, [2], [-2], blank))
    by_sample = x.moveaxis(1, 0).moveaxis(2, 1)
    emitted = graph.gather(by_sample, states, 1, batch_axes=1).moveaxis(2, 0).maximum(_IMPOSSIBLE)

    def advance(step: Tensor, paths: Tensor) -> list[Tensor]:
        near, far = (graph.pad(paths, [n], [-n], _IMPOSSIBLE) for n in (1, 2))
        arriving = _log_sum(graph.stack([paths, near, may_skip.where(far, _IMPOSSIBLE)]))
        now = graph.op(ipu.DynamicSliceOp, emitted, step[None], axes=[0], sizes=[1])[0]
        return [(step < times[:, None]).where(arriving + now, paths)]

    start = positions.equal(0).where(graph.full((batch, 1), 0, FLOAT32), _IMPOSSIBLE)
    (paths,) = graph.loop(steps, [start], advance)
    remaining = sizes[:, None] * 2 - positions
    is_final = remaining.equal(0) | remaining.equal(1)
    return _log_sum(is_final.where(paths, _IMPOSSIBLE).moveaxis(1, 0))


def _log_sum(terms: Tensor) -> Tensor:
    """The logarithm of the sum of the exponentials along the first axis."""
    top = terms.max(0).detach()
    return (terms - top).map("exp").sum(0).map("log") + top
