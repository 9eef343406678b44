"""The linear classifier and regressor."""

import numpy as np

from ...dialects import onnx
from ...target.dtypes import FLOAT32, Array
from ..standard import computes
from .scores import both_classes, class_labels, floats, rows_of, transformed


def _scores(op: onnx.OnnxOp, x: Array) -> Array:
    rows = rows_of(x).astype(FLOAT32)
    return rows @ floats(op, "coefficients").reshape(-1, rows.shape[1]).T + floats(
        op, "intercepts", 0
    )


@computes(onnx.LinearRegressorOp)
def _regressor(op: onnx.LinearRegressorOp, x: Array) -> Array:
    if (scores := _scores(op, x)).shape[1] != op.targets.data:
        raise ValueError(f"its coefficients do not suit an input of the shape {list(x.shape)}")
    return transformed(scores, op.post_transform.data)


@computes(onnx.LinearClassifierOp)
def _classifier(op: onnx.LinearClassifierOp, x: Array) -> tuple[Array, Array]:
    scores, labels, transform = _scores(op, x), class_labels(op), op.post_transform.data
    if scores.shape[1] > 1:
        return labels[scores.argmax(1)], transformed(scores, transform)
    chosen = (scores[:, 0] > 0).astype(np.int64)
    if len(labels) == 2:
        return labels[chosen], both_classes(scores, transform, is_probability=True)
    return chosen.astype(str) if labels.dtype == object else chosen, transformed(scores, transform)
