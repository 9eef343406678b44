"""ONNX's random operators, on the host."""

from contextvars import ContextVar
from typing import Any

import numpy as np

from ..dialects import onnx
from ..dialects.onnx.types import dtype_of
from ..target.dtypes import Array, DType
from ..utils.memo import cached_on
from .standard import computes

GENERATOR: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)
"""The generator of the current run of a program, or None for a block that runs by itself."""


def _generator(op: onnx.OnnxOp) -> np.random.Generator:
    """Returns the generator for one execution of `op`.

    As on the tiles, a node's `seed` attribute is mixed into a draw from the program's state.
    """
    generator, seed = GENERATOR.get(), op.settings().get("seed")
    if seed is None:
        return np.random.default_rng(generator)
    salt = int(np.float64(seed).view(np.uint64))
    if generator is None:  # Outside a program there is no state to hold the sequence.
        return cached_on(op, "_generator", lambda _: np.random.default_rng(salt))
    return np.random.default_rng([salt, *generator.bit_generator.random_raw(2)])


def _shape(op: onnx.OnnxOp, like: Array | None) -> tuple[int, ...]:
    return op.settings()["shape"] if like is None else like.shape


def _dtype(op: onnx.OnnxOp) -> DType:
    return dtype_of(op.results[0].type) or np.dtype(np.float32)


@computes(onnx.RandomNormalOp, onnx.RandomNormalLikeOp)
def _normal(op: onnx.RandomNormalOp, like: Array | None = None) -> Any:
    return _generator(op).normal(op.mean.data, op.scale.data, _shape(op, like))


@computes(onnx.RandomUniformOp, onnx.RandomUniformLikeOp)
def _uniform(op: onnx.RandomUniformOp, like: Array | None = None) -> Any:
    low, high, dtype = op.low.data, op.high.data, _dtype(op)
    drawn = np.asarray(_generator(op).uniform(low, high, _shape(op, like))).astype(dtype)
    return np.where(drawn < high, drawn, np.asarray(low, dtype))  # Rounding may reach `high`.


@computes(onnx.BernoulliOp)
def _bernoulli(op: onnx.BernoulliOp, probabilities: Array) -> Any:
    return _generator(op).random(probabilities.shape) < probabilities


@computes(onnx.MultinomialOp)
def _multinomial(op: onnx.MultinomialOp, logits: Array) -> Array:
    totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1, np.float64)
    drawn = _generator(op).random((len(logits), op.sample_size.data)) * totals[:, -1:]
    return (totals[:, None, :] <= drawn[..., None]).sum(-1)


@computes(onnx.DropoutOp)
def _dropout(
    op: onnx.DropoutOp, data: Array, ratio: Array | None = None, training: Array | None = None
) -> tuple[Array, Any]:
    if training is None or not training.item():
        return data, np.ones(data.shape, bool)
    share = 0.5 if ratio is None else ratio.item()
    if not 0 <= share < 1:
        raise ValueError(f"the ratio must be at least 0 and below 1, not {share}")
    kept = _generator(op).random(data.shape) >= share
    return data * kept / (1 - share), kept
