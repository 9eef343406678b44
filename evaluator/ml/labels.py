"""The operators that look up labels, and those on maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects import onnx
from ...dialects.onnx.types import dtype_of
from ...target.dtypes import Array, kind
from ..standard import computes
from .scores import class_labels

_ELEMENTS = {"string": object, "int64": np.int64, "float": np.float32}
"""The element types, by the words for them in the names of attributes."""


def _key(item: Any) -> Any:
    """Returns the key by which to look up `item`. All NaNs have the same one."""
    return item if item == item else None


def _looked_up(x: Array, keys: Sequence[Any], values: Array, default: Any) -> Array:
    """Returns the value of the first key that equals each element of `x`, or else `default`."""
    if len(keys) != len(values):
        raise ValueError(f"it has {len(keys)} keys, but {len(values)} values")
    positions = {_key(key): position for position, key in reversed(list(enumerate(keys)))}
    found = np.array([positions.get(_key(item), -1) for item in x.ravel().tolist()], np.intp)
    return np.append(values, np.array(default, values.dtype))[found].reshape(x.shape)


def _listed(settings: dict[str, Any], role: str) -> tuple[Array, Any]:
    """Returns a LabelEncoder's keys or its values, and the default for that element type."""
    for word, dtype in _ELEMENTS.items():
        tensor = settings.get(f"{role}_tensor")
        if (items := settings.get(f"{role}_{word}s")) is not None:
            return np.array(items, dtype), settings[f"default_{word}"]
        if tensor is not None and kind(tensor.array.dtype) == word[0]:
            return tensor.array, settings[f"default_{word}"]
    raise ValueError(f"it has no {role}")


@computes(onnx.LabelEncoderOp)
def _label_encoder(op: onnx.LabelEncoderOp, x: Array) -> Array:
    settings = op.settings()
    (keys, _), (values, default) = _listed(settings, "keys"), _listed(settings, "values")
    if op.default_tensor is not None:
        default = op.default_tensor.array.item()
    return _looked_up(x, keys.tolist(), values, default)


@computes(onnx.CategoryMapperOp)
def _category_mapper(op: onnx.CategoryMapperOp, x: Array) -> Array:
    settings = op.settings()
    source, result = ("string", "int64") if kind(x.dtype) == "s" else ("int64", "string")
    values = np.array(settings[f"cats_{result}s"], _ELEMENTS[result])
    # Here the last of equal keys counts.
    keys = settings[f"cats_{source}s"][::-1]
    return _looked_up(x, keys, values[::-1], settings[f"default_{result}"])


@computes(onnx.OneHotEncoderOp)
def _one_hot_encoder(op: onnx.OneHotEncoderOp, x: Array) -> Array:
    """Encodes categories. A float counts as the integer that it truncates to."""
    is_text = kind(x.dtype) == "s"
    categories = op.settings().get("cats_strings" if is_text else "cats_int64s")
    if not categories:
        raise ValueError(f"it has no categories for {'strings' if is_text else 'numbers'}")
    columns = np.arange(len(categories))
    items = np.trunc(x) if kind(x.dtype) == "f" else x
    found = _looked_up(items, categories[::-1], columns[::-1], -1)
    if not op.zeros.data and (found < 0).any():
        raise ValueError(f"the category {x[found < 0].tolist()[0]!r} is unknown")
    return (found[..., None] == columns).astype(np.float32)


@computes(onnx.ZipMapOp)
def _zip_map(op: onnx.ZipMapOp, scores: Array) -> list[dict[Any, Array]]:
    labels = class_labels(op).tolist()
    rows: Array = np.atleast_2d(scores)
    return [dict(zip(labels, map(np.array, row), strict=True)) for row in rows]


@computes(onnx.DictVectorizerOp)
def _dict_vectorizer(op: onnx.DictVectorizerOp, entries: dict[Any, Array]) -> Array:
    settings, type = op.settings(), op.X.type
    vocabulary = settings.get("string_vocabulary") or settings["int64_vocabulary"]
    dtype = dtype_of(type.element) if isinstance(type, onnx.MapType) else None
    absent = "" if dtype is not None and kind(dtype) == "s" else 0
    row = [np.asarray(entries.get(word, absent)).item() for word in vocabulary]
    return np.array([row], dtype)


@computes(onnx.CastMapOp)
def _cast_map(op: onnx.CastMapOp, entries: dict[int, Array]) -> Array:
    keys = sorted(entries)
    if op.map_form.data == "SPARSE":
        if keys and keys[0] < 0:
            raise ValueError(f"the key {keys[0]} is negative")
        keys = range(op.max_map.data)
    word = op.cast_to.data.removeprefix("TO_").lower()

    def cast(key: int) -> Any:
        if key not in entries:
            return "0.f" if word == "string" else 0
        item = np.asarray(entries[key]).item()
        if word == "string":
            return item if isinstance(item, str) else f"{item:f}"
        return float(item) if word == "float" or "." in str(item) else int(item)

    return np.array([[cast(key) for key in keys]], _ELEMENTS[word])
