"""The ensembles of decision trees."""

import numpy as np

from ...dialects import onnx
from ...target.dtypes import FLOAT32, Array, kind
from ...utils.memo import cached_on
from ..standard import computes
from .forest import Forest, of_ensemble, of_node_list
from .scores import TRANSFORMS, both_classes, class_labels, floats, rows_of, transformed

_AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}
"""The values of `aggregate_function`, in the order of TreeEnsemble's codes for them."""
_CHUNK_ELEMENTS = 1 << 20
"""Rows are taken in chunks that reach about this many weights, to bound the memory."""


def _aggregated(forest: Forest, x: Array, function: str) -> Array:
    """Returns [rows, targets]: the weights of the leaves that each row reaches, combined."""
    rows = rows_of(x if kind(x.dtype) == "f" else x.astype(FLOAT32))
    combine, trees, targets = _AGGREGATES[function], len(forest.roots), forest.weights.shape[1]
    scores = np.zeros((len(rows), targets), rows.dtype)
    step = max(_CHUNK_ELEMENTS // (trees * targets), 1)
    for start in range(0, len(rows), step):
        weights = forest.weights[forest.leaves(rows[start : start + step])].astype(rows.dtype)
        if combine is np.add:
            weights[np.isnan(weights)] = 0
        # In order and in the input's type, so that a tied vote rounds as it does in onnxruntime.
        scores[start : start + step] = combine.accumulate(weights)[-1]
    scores[np.isnan(scores)] = 0
    return scores / trees if function == "AVERAGE" else scores


@computes(onnx.TreeEnsembleOp)
def _ensemble(op: onnx.TreeEnsembleOp, x: Array) -> Array:
    forest = cached_on(op, "_forest", of_ensemble)
    scores = _aggregated(forest, x, list(_AGGREGATES)[op.aggregate_function.data])
    return transformed(scores, list(TRANSFORMS)[op.post_transform.data])


@computes(onnx.TreeEnsembleRegressorOp)
def _regressor(op: onnx.TreeEnsembleRegressorOp, x: Array) -> Array:
    targets = op.settings().get("n_targets", 1)
    forest = cached_on(op, "_forest", lambda _: of_node_list(op, "target", targets))
    scores = _aggregated(forest, x, op.aggregate_function.data) + floats(op, "base_values", 0)
    return transformed(scores, op.post_transform.data).astype(FLOAT32)


@computes(onnx.TreeEnsembleClassifierOp)
def _classifier(op: onnx.TreeEnsembleClassifierOp, x: Array) -> tuple[Array, Array]:
    labels, transform, base = class_labels(op), op.post_transform.data, floats(op, "base_values", 0)
    forest = cached_on(op, "_forest", lambda _: of_node_list(op, "class", max(len(labels), 2)))
    scores, scored = _aggregated(forest, x, "SUM"), set(op.settings()["class_ids"])
    if len(labels) == len(scored) == 2 and base.size == 1:
        base = np.append(base, 0 * base)  # onnxruntime gives a lone base value to the first class
    scores += base
    if len(labels) > 2 or len(scored) > 1:
        return labels[scores.argmax(1)], transformed(scores, transform).astype(FLOAT32)
    # Of two classes, most exporters score only the second, and give it the id of the first.
    score, is_probability = scores[:, [*scored]], bool((floats(op, "class_weights") >= 0).all())
    chosen = labels[(score[:, 0] > (0.5 if is_probability else 0)).astype(np.intp)]
    if scored == {0}:
        return chosen, both_classes(score, transform, is_probability).astype(FLOAT32)
    return chosen, transformed(scores, transform).astype(FLOAT32)
