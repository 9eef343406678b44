"""What the classifiers and regressors share: their attributes, and the transforms of scores."""

import math
from collections.abc import Callable

import numpy as np

from ...dialects import onnx
from ...target.dtypes import FLOAT32, Array


def floats(op: onnx.OnnxOp, name: str, default: float | None = None) -> Array:
    """Returns a list of floats, from the attribute `name` or from its form as a tensor.

    If there is neither, the list holds `default`, or else is empty.
    """
    settings = op.settings()
    if (tensor := settings.get(f"{name}_as_tensor")) is not None:
        return tensor.array.ravel()
    return np.array(settings.get(name) or ([] if default is None else [default]), FLOAT32)


def class_labels(op: onnx.OnnxOp) -> Array:
    """Returns the label of each class, as strings or as integers."""
    settings = op.settings()
    if texts := settings.get("classlabels_strings"):
        return np.array(texts, object)
    numbers = settings.get("classlabels_ints") or settings.get("classlabels_int64s") or ()
    return np.array(numbers, np.int64)


def rows_of(x: Array) -> Array:
    """Returns `x` as a matrix with a row for each sample. A vector is one sample."""
    return x.reshape(len(x), math.prod(x.shape[1:])) if x.ndim > 1 else x.reshape(1, -1)


def logistic(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _softmax_zero(x: Array) -> Array:
    """A softmax in which the scores that are 0 stay so."""
    largest = x.max(1, keepdims=True)
    powers = np.where(np.abs(x) > 1e-7, np.exp(x - largest), 0)
    return powers / powers.sum(1, keepdims=True)


def _probit(p: Array) -> Array:
    """The normal quantile, by Winitzki's approximation, as in onnxruntime and ONNX's reference."""
    a, x = 0.147, 2 * p.astype(np.float64) - 1
    log = np.log((1 - x) * (1 + x))
    centre = 2 / (math.pi * a) + log / 2
    return np.sign(x) * np.sqrt(2 * (np.sqrt(centre * centre - log / a) - centre))


TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "SOFTMAX": _softmax,
    "LOGISTIC": logistic,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}
"""The values of `post_transform`, in the order of TreeEnsemble's codes for them."""


def transformed(scores: Array, transform: str) -> Array:
    """Returns a matrix of scores after a `post_transform`. Only PROBIT changes a single column."""
    if transform not in TRANSFORMS:
        raise ValueError(f"the post_transform {transform!r} is unknown")
    applies = scores.shape[1] > 1 or transform == "PROBIT"
    return (TRANSFORMS[transform](scores) if applies else scores).astype(scores.dtype)


def both_classes(score: Array, transform: str, is_probability: bool) -> Array:
    """Returns the scores of two classes, given the column of the second one's."""
    if transform == "LOGISTIC":
        return logistic(np.hstack([-score, score]))
    both = np.hstack([1 - score if is_probability else -score, score])
    return transformed(both, transform) if transform == "PROBIT" else both
