"""The normalisations that `onnx.reference` gets wrong."""

from typing import Any

import numpy as np

from ..dialects import onnx
from ..target.dtypes import Array
from .standard import computes


@computes(onnx.BatchNormalizationOp)
def _batch_normalization(op: onnx.BatchNormalizationOp, x: Array, *parameters: Array) -> Any:
    scale, bias, mean, variance = parameters
    running: list[Array] = []
    if op.training_mode.data:
        axes, momentum = (0, *range(2, x.ndim)), op.momentum.data
        batch: list[Array] = [np.atleast_1d(moment(axes)) for moment in (x.mean, x.var)]
        pairs = zip((mean, variance), batch, strict=True)
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
        mean, variance = batch
    shape = (-1, *[1] * (x.ndim - 2))
    factor = scale / np.sqrt(variance + op.epsilon.data)
    return (x - mean.reshape(shape)) * factor.reshape(shape) + bias.reshape(shape), *running


@computes(onnx.LpNormalizationOp)
def _lp_normalization(op: onnx.LpNormalizationOp, x: Array) -> Array:
    norm = (np.abs(x) ** op.p.data).sum(op.axis.data, keepdims=True) ** (1 / op.p.data)
    return np.where(norm == 0, 0, x / norm)


@computes(onnx.LRNOp)
def _lrn(op: onnx.LRNOp, x: Array) -> Array:
    size = op.size.data
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (op.bias.data + op.alpha.data / size * total) ** op.beta.data


@computes(onnx.LogSoftmaxOp)
def _log_softmax(op: onnx.LogSoftmaxOp, x: Array) -> Array:
    shifted = x - x.max(op.axis.data, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(op.axis.data, keepdims=True))
