"""The support vector classifier and regressor, which follow libsvm."""

import itertools
from typing import TypeAlias

import numpy as np

from ...dialects import onnx
from ...target.dtypes import FLOAT32, Array
from ..standard import computes
from .scores import both_classes, class_labels, floats, logistic, rows_of, transformed

_Svm: TypeAlias = onnx.SVMClassifierOp | onnx.SVMRegressorOp

_MIN_PROBABILITY = 1e-7
_MAX_ITERATIONS = 100
_TOLERANCE = 0.005
"""libsvm stops coupling at this error, divided by the number of classes."""


def _kernel(op: _Svm, rows: Array, count: int) -> Array:
    """Returns the kernel of each row with each of the `count` support vectors."""
    vectors = floats(op, "support_vectors").astype(np.float64).reshape(count, rows.shape[1])
    gamma, offset, degree = op.settings().get("kernel_params") or (0, 0, 0)
    match op.kernel_type.data:
        case "LINEAR":
            return rows @ vectors.T
        case "POLY":
            return (gamma * rows @ vectors.T + offset) ** degree
        case "SIGMOID":
            return np.tanh(gamma * rows @ vectors.T + offset)
        case "RBF":
            # Centred, as the squares of features with a large mean would cancel.
            rows, vectors = rows - vectors.mean(0), vectors - vectors.mean(0)
            squares = (rows * rows).sum(1)[:, None] + (vectors * vectors).sum(1)
            return np.exp(-gamma * (squares - 2 * rows @ vectors.T))
        case unknown:
            raise ValueError(f"the kernel_type {unknown!r} is unknown")


def _rows(x: Array) -> Array:
    return rows_of(x).astype(FLOAT32).astype(np.float64)


@computes(onnx.SVMRegressorOp)
def _regressor(op: onnx.SVMRegressorOp, x: Array) -> Array:
    terms = _kernel(op, _rows(x), count) if (count := op.n_supports.data) else _rows(x)
    score = terms @ floats(op, "coefficients")[:, None] + floats(op, "rho", 0)[0]
    return (np.where(score > 0, 1, -1) if op.one_class.data else score).astype(FLOAT32)


@computes(onnx.SVMClassifierOp)
def _classifier(op: onnx.SVMClassifierOp, x: Array) -> tuple[Array, Array]:
    labels, transform = class_labels(op), op.post_transform.data
    counts = op.settings().get("vectors_per_class") or ()
    if not sum(counts):
        weights = floats(op, "coefficients").reshape(len(labels), -1)
        scores = (_rows(x) @ weights.T + floats(op, "rho", 0)[0]).astype(FLOAT32)
        return labels[scores.argmax(1)], transformed(scores, transform)
    first, second = np.triu_indices(len(labels), 1)
    scores = _pair_scores(op, _kernel(op, _rows(x), sum(counts)), counts)
    winners = np.where(scores > 0, first, second)
    chosen = labels[(winners[..., None] == np.arange(len(labels))).sum(1).argmax(1)]
    if (slopes := floats(op, "prob_a")).size:
        wins = logistic(-(scores * slopes + floats(op, "prob_b")))
        wins = wins.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        pairwise = np.zeros((len(scores), len(labels), len(labels)))
        pairwise[:, first, second], pairwise[:, second, first] = wins, 1 - wins
        scores = _coupled(pairwise)
    elif len(labels) == 2:
        return chosen, both_classes(scores.astype(FLOAT32), transform, transform != "NONE")
    return chosen, transformed(scores.astype(FLOAT32), transform)


def _pair_scores(op: onnx.SVMClassifierOp, kernel: Array, counts: tuple[int, ...]) -> Array:
    """Returns a column for each pair of classes, which is positive where the first one wins."""
    weights = floats(op, "coefficients").reshape(len(counts) - 1, -1)
    spans = itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(counts)]))
    shares = [kernel[:, span] @ weights[:, span].T for span in spans]
    pairs = itertools.combinations(range(len(counts)), 2)
    return np.stack([shares[i][:, j - 1] + shares[j][:, i] for i, j in pairs], 1) + floats(
        op, "rho"
    )


def _coupled(pairwise: Array) -> Array:
    """Returns each class's probability, given [samples, i, j] that i is likelier than j.

    It is the second method of Wu, Lin and Weng (2004), and stops for each sample where libsvm does.
    """
    samples, classes, _ = pairwise.shape
    q = -pairwise * pairwise.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = (pairwise**2).sum(1)
    p = np.full((samples, classes), 1 / classes)

    def residuals() -> Array:
        products = (q @ p[..., None])[..., 0]
        return products - (p * products).sum(1, keepdims=True)

    for _ in range(_MAX_ITERATIONS):
        if not (active := np.abs(residuals()).max(1) >= _TOLERANCE / classes).any():
            break
        for i in range(classes):
            p[:, i] -= active * residuals()[:, i] / q[:, i, i]
            p /= p.sum(1, keepdims=True)
    return p
