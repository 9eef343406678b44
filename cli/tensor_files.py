"""The inputs and outputs of `ipuc run`: .npy and .npz files, and random data."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..dialects.types import Spec
from ..driver.files import writing
from ..errors import InvalidInputError
from ..target.dtypes import Array, kind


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


def random_inputs(specs: Mapping[str, Spec], seed: int) -> dict[str, Array]:
    """Floats are standard normal. Integers are 0 or 1, so they are valid indices and masks."""
    random = np.random.default_rng(seed)
    inputs: dict[str, Array] = {}
    for name, (shape, dtype) in specs.items():
        if kind(dtype) == "f":
            values = np.asarray(random.standard_normal(shape))
        else:
            values = np.asarray(random.integers(0, 2, shape))
            values.flat[:1] = 1  # a mask that hides everything gives NaN
        inputs[name] = values.astype(dtype)
    return inputs


def write_outputs(outputs: Mapping[str, Array], path: Path) -> None:
    """Writes an .npz file, or an .npy file for a single output."""
    # These files cannot name bfloat16 or float8, whose every value float32 holds.
    arrays = {
        name: array.astype(np.float32) if array.dtype.isbuiltin == 2 else array
        for name, array in outputs.items()
    }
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
