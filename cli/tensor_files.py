"""Draws random inputs for `ipuc run`, and writes its outputs to .npy and .npz files."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute

from ..dialects.limits import MAX_ELEMENTS
from ..dialects.onnx import MapType, OptionalType, SequenceType
from ..dialects.onnx.types import dtype_of, shape_of
from ..dialects.types import Spec, numpy_dtype
from ..errors import InvalidInputError
from ..evaluator.values import as_tensor
from ..target.dtypes import FLOAT32, Array, DType, Shape, kind
from ..utils.files import writing


def from_file(value: Any, type: Attribute) -> Any:
    """A file's value in the form that `type` takes: for a sequence, a list of the array's rows."""
    if isinstance(type, OptionalType):
        return from_file(value, type.element)
    return list(value) if isinstance(type, SequenceType) and getattr(value, "ndim", 0) else value


def random_inputs(specs: Mapping[str, Spec], seed: int) -> dict[str, Array]:
    """A random array for each of `specs`."""
    random = np.random.default_rng(seed)
    return {name: _random_tensor(*spec, random) for name, spec in specs.items()}


def random_value(type: Attribute, random: np.random.Generator) -> Any:
    """A random value of an ONNX type. Open extents, sequences and maps have two entries."""
    match type:
        case OptionalType():
            return random_value(type.element, random)
        case SequenceType():
            return [random_value(type.element, random) for _ in range(2)]
        case MapType():
            key = str if kind(numpy_dtype(type.key)) == "s" else int
            return {key(index): random_value(type.element, random) for index in range(2)}
        case _:
            shape = tuple(2 if n == DYNAMIC_INDEX else n for n in shape_of(type) or ())
            return _random_tensor(shape, dtype_of(type) or FLOAT32, random)


def _random_tensor(shape: Shape, dtype: DType, random: np.random.Generator) -> Array:
    """A random array: standard normal floats, or 0s and 1s, which are valid indices and masks."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise InvalidInputError(
            f"cannot draw an input of shape {list(shape)}: the limit is {MAX_ELEMENTS:,} elements"
        )
    if kind(dtype) == "f":
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    values = np.asarray(random.integers(0, 2, shape))
    values.flat[:1] = 1  # a mask that hides everything gives NaN
    return (values.astype(str) if kind(dtype) == "s" else values).astype(dtype)


def flatten(values: Mapping[str, Any]) -> dict[str, Array | None]:
    """The tensors in `values`, with each item of a sequence or a map under a name like `y[0]`.

    None stands for an empty value.
    """
    flat: dict[str, Array | None] = {}
    for name, value in values.items():
        if isinstance(cast(object, value), list | dict):
            items = value.items() if hasattr(value, "items") else enumerate(value)
            flat |= flatten({f"{name}[{key}]": item for key, item in items}) or {name: None}
        elif isinstance(value, float):  # as onnxruntime gives the float32 entries of a map
            flat[name] = np.asarray(value, FLOAT32)
        else:
            flat[name] = None if value is None else as_tensor(value)
    return flat


def _storable(array: Array) -> Array:
    """The array in a type that a numpy file can hold without a pickle.

    Such a file cannot name bfloat16, float8 or int4, so those are widened.
    """
    if array.dtype.isbuiltin == 2:
        return array.astype(np.float32 if kind(array.dtype) == "f" else np.int8)
    return array.astype(str) if kind(array.dtype) == "s" else array


def write_outputs(outputs: Mapping[str, Any], path: Path) -> None:
    """Writes an .npz file, or an .npy file for a single output. Empty values are left out."""
    arrays = {name: _storable(v) for name, v in flatten(outputs).items() if v is not None}
    is_single = path.suffix.lower() == ".npy"
    if is_single and len(arrays) != 1:
        raise InvalidInputError(f"{path} cannot hold {len(arrays)} outputs: name an .npz file")
    with writing(path) as file:
        if is_single:
            np.save(file, next(iter(arrays.values())))
            return
        # np.savez takes the names as keywords, and so fails on an output called "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
