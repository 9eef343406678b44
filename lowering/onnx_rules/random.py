"""Random ops. Each run draws anew, from the executable's seed and the node's own."""

import zlib
from collections.abc import Sequence

from ...dialects import ipu
from ...dialects.base import require
from ...dialects.ipu import GraphBuilder, Tensor
from ...target.dtypes import BOOL, FLOAT32, INT32
from .registry import RuleContext, rule


def _seed(graph: GraphBuilder, seed: float | None) -> Tensor:
    return graph.seed(0 if seed is None else zlib.crc32(float(seed).hex().encode()))


def _unit(graph: GraphBuilder, shape: Sequence[int], seed: float | None) -> Tensor:
    """Random float32 values, uniform between 0 and 1."""
    return graph.op(ipu.RandomOp, _seed(graph, seed), shape=shape, distribution="uniform")


@rule("RandomUniform", "RandomUniformLike")
def uniform(
    *_: Tensor,
    low: float,
    high: float,
    seed: float | None = None,
    site: RuleContext,
    **_type: object,
) -> Tensor:
    graph, (shape, dtype) = site.builder, site.result
    source = _seed(graph, seed)
    return graph.op(ipu.RandomUniformOp, source, shape=shape, dtype=dtype, low=low, high=high)


@rule("RandomNormal", "RandomNormalLike")
def normal(
    *_: Tensor,
    mean: float,
    scale: float,
    seed: float | None = None,
    site: RuleContext,
    **_type: object,
) -> Tensor:
    graph, (shape, dtype) = site.builder, site.result
    source = _seed(graph, seed)
    return graph.op(ipu.RandomNormalOp, source, shape=shape, dtype=dtype, mean=mean, scale=scale)


@rule("Bernoulli")
def bernoulli(
    chance: Tensor, *, seed: float | None = None, site: RuleContext, **_type: object
) -> Tensor:
    return (_unit(site.builder, chance.shape, seed) < chance.widen()).astype(site.result.dtype)


@rule("Multinomial")
def multinomial(
    logits: Tensor,
    *,
    sample_size: int,
    seed: float | None = None,
    site: RuleContext,
    **_type: object,
) -> Tensor:
    require(logits.rank == 2 and logits.shape[1] > 0, "expected a row of classes for each batch")
    graph, (batch, classes) = site.builder, logits.shape
    weights = (logits.widen() - logits.max(1, keepdims=True).widen()).map("exp")
    totals = graph.op(ipu.CumulateOp, weights, axis=1)
    drawn = (1 - _unit(graph, (batch, sample_size), seed)) * totals[:, -1:]
    # A binary search for the first total that reaches the draw, which is above zero.
    chosen = graph.full(drawn.shape, 0, INT32)
    for bit in reversed(range((classes - 1).bit_length())):
        probe = (chosen + (2**bit - 1)).minimum(classes - 1)
        short = graph.gather(totals, probe, 1, batch_axes=1) < drawn
        chosen = short.where(probe + 1, chosen)
    return chosen.astype(site.result.dtype)


@rule("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> list[Tensor]:
    graph = x.builder
    unchanged = [x, graph.full(x.shape, True, BOOL)]
    if training_mode is None or not (
        training_mode.constant is None or training_mode.constant.any()
    ):
        return unchanged
    share = graph.constant(0.5, FLOAT32) if ratio is None else ratio.astype(FLOAT32).reshape()
    share = training_mode.reshape().where(share, 0)
    if (known := share.constant) is None:
        # The gather stops the run at a ratio outside [0, 1).
        share = graph.gather(share[None], ((share >= 0) & (share < 1)).where(0, 1).astype(INT32))
        kept = _unit(graph, x.shape, seed) >= share
        return [(x.widen() * kept.where(1 / (1 - share), 0)).astype(x.dtype), kept]
    if known == 0:
        return unchanged
    return graph.ops(ipu.DropoutOp, x, _seed(graph, seed), ratio=float(known))
