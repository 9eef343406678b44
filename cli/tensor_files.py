"""The inputs and outputs of `ipuc run`: .npy and .npz files, and random data."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute

from ..dialects.onnx import MapType, OptionalType, SequenceType
from ..dialects.onnx.types import dtype_of, shape_of
from ..dialects.types import Spec, numpy_dtype
from ..driver.files import writing
from ..errors import InvalidInputError
from ..runtime.host_values import as_tensor
from ..target.dtypes import FLOAT32, Array, DType, Shape, kind


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """Reads NAME=FILE.npy, FILE.npz, or just FILE.npy for a model with one input."""
    inputs: dict[str, Array] = {}
    for argument in arguments:
        for name, array in _read_argument(argument, names).items():
            if name in inputs:
                raise InvalidInputError(f"input {name!r} is given twice")
            inputs[name] = array
    return inputs


def _read_argument(argument: str, names: Sequence[str]) -> dict[str, Array]:
    name, path = _split(argument, names)
    content = _load(path)
    if isinstance(content, dict):
        if name is not None and name not in content:
            raise InvalidInputError(f"{path} holds {list(content)}, and no array {name!r}")
        return content if name is None else {name: content[name]}
    if name is None and len(names) != 1:
        raise InvalidInputError(f"say which input {path} is: -i NAME={path}, with one of {names}")
    return {names[0] if name is None else name: content}


def _split(argument: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Both a name and a path may hold "=", so the model's names and the files that exist decide."""
    cuts = [(argument[:i], argument[i + 1 :]) for i, c in enumerate(argument) if c == "="]
    known = [(name, path) for name, path in cuts if name in names]
    readings = [*known, (None, argument), *cuts]
    fallback = next(iter(known or cuts), (None, argument))
    return next((reading for reading in readings if os.path.exists(reading[1])), fallback)


def _load(path: str) -> Array | dict[str, Array]:
    try:
        with open(path, "rb") as file:
            content: Any = np.load(file, allow_pickle=False)
            return dict(content) if hasattr(content, "files") else content
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InvalidInputError(f"{path} is not a whole .npy or .npz file of numbers") from None


def from_file(array: Array, type: Attribute) -> Any:
    """A file holds the items of a sequence along its first axis."""
    if isinstance(type, OptionalType):
        return from_file(array, type.element)
    return list(array) if isinstance(type, SequenceType) and array.ndim else array


def random_inputs(specs: Mapping[str, Spec], seed: int) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    return {name: _random_tensor(*spec, random) for name, spec in specs.items()}


def random_value(type: Attribute, random: np.random.Generator) -> Any:
    """Open extents, sequences and maps have two entries."""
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
    """Floats are standard normal. Integers are 0 or 1, so they are valid indices and masks."""
    if kind(dtype) == "f":
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    values = np.asarray(random.integers(0, 2, shape))
    values.flat[:1] = 1  # a mask that hides everything gives NaN
    return (values.astype(str) if kind(dtype) == "s" else values).astype(dtype)


def flatten(values: Mapping[str, Any]) -> dict[str, Array | None]:
    """Names each item of a sequence or a map, as `y[0]`. None stands for an empty value."""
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
    """These files cannot name bfloat16, float8 or int4, and hold objects only as pickles."""
    if array.dtype.isbuiltin == 2:
        return array.astype(np.float32 if kind(array.dtype) == "f" else np.int8)
    return array.astype(str) if kind(array.dtype) == "s" else array


def write_outputs(outputs: Mapping[str, Any], path: Path) -> None:
    """Writes an .npz file, or an .npy file for a single output. Empty values are left out."""
    arrays = {name: _storable(v) for name, v in flatten(outputs).items() if v is not None}
    if path.suffix == ".npy" and len(arrays) != 1:
        raise InvalidInputError(f"{path} cannot hold {len(arrays)} outputs: name an .npz file")
    with writing(path) as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # np.savez takes the names as keywords, and so fails on an output called "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
