"""The operators that scale, fill in and gather features."""

import math
from collections.abc import Callable

import numpy as np

from ...dialects import onnx
from ...target.dtypes import FLOAT32, Array, kind
from ..standard import computes
from .scores import floats, rows_of

_NORMS: dict[str, Callable[[Array], Array]] = {
    "MAX": lambda x: x.max(-1, keepdims=True, initial=-np.inf),
    "L1": lambda x: np.abs(x).sum(-1, keepdims=True),
    "L2": lambda x: np.sqrt((x * x).sum(-1, keepdims=True)),
}


@computes(onnx.ScalerOp)
def _scaler(op: onnx.ScalerOp, x: Array) -> Array:
    x = x if kind(x.dtype) == "f" else x.astype(FLOAT32)
    return ((x - floats(op, "offset", 0)) * floats(op, "scale", 1)).astype(FLOAT32)


@computes(onnx.NormalizerOp)
def _normalizer(op: onnx.NormalizerOp, x: Array) -> Array:
    """Divides each row by its norm, unless that is 0. MAX is the largest value, not magnitude."""
    norm = _NORMS[op.norm.data](x := x.astype(np.float64))
    return (x / np.where(norm == 0, 1, norm)).astype(FLOAT32)


@computes(onnx.ImputerOp)
def _imputer(op: onnx.ImputerOp, x: Array) -> Array:
    settings, word = op.settings(), "float" if kind(x.dtype) == "f" else "int64"
    replaced, values = settings[f"replaced_value_{word}"], settings.get(f"imputed_value_{word}s")
    if not values:
        raise ValueError(f"it has no imputed_value_{word}s")
    missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    return np.where(missing, np.array(values, x.dtype), x)


@computes(onnx.FeatureVectorizerOp)
def _feature_vectorizer(op: onnx.FeatureVectorizerOp, *inputs: Array) -> Array:
    """Joins the rows of the inputs, each cut or padded with zeros to its stated width."""
    parts: list[Array] = []
    for x, width in zip(inputs, op.settings()["inputdimensions"], strict=True):
        rows = rows_of(x)[:, :width].astype(FLOAT32)
        parts.append(np.pad(rows, [(0, 0), (0, width - rows.shape[1])]))
    return np.concatenate(parts, 1)


@computes(onnx.ArrayFeatureExtractorOp)
def _array_feature_extractor(op: onnx.ArrayFeatureExtractorOp, x: Array, indices: Array) -> Array:
    """Picks features along the last axis. A vector counts as one row."""
    rows: Array = np.atleast_2d(x)
    return rows[..., indices.ravel()]
