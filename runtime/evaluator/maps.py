"""The classical machine-learning operators on maps and labels, which `onnx.reference` lacks."""

from typing import Any

import numpy as np

from ...dialects import onnx
from ...target.dtypes import Array, kind
from .standard import computes


@computes(onnx.ZipMapOp)
def _zip_map(op: onnx.ZipMapOp, scores: Array) -> list[dict[Any, Array]]:
    settings = op.settings()
    labels = settings.get("classlabels_strings") or settings["classlabels_int64s"]
    rows: Array = np.atleast_2d(scores)
    return [dict(zip(labels, map(np.array, row), strict=True)) for row in rows]


@computes(onnx.CategoryMapperOp)
def _category_mapper(op: onnx.CategoryMapperOp, x: Array) -> Array:
    settings = op.settings()
    source, destination = ("string", "int64") if kind(x.dtype) == "s" else ("int64", "string")
    table = dict(zip(settings[f"cats_{source}s"], settings[f"cats_{destination}s"], strict=True))
    mapped = [table.get(item, settings[f"default_{destination}"]) for item in x.flat]
    return np.array(mapped).reshape(x.shape)
