"""Reads the inputs of `ipuc run` from .npy, .npz and ONNX .pb files, and test data folders."""

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.ir import Attribute

from ..dialects.onnx import UNKNOWN
from ..errors import InvalidInputError
from ..utils.text_files import read_bytes

_NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_UNNAMED_ARRAY = "arr_0"
"""What `np.savez` calls an array that is passed without a keyword."""


def read_inputs(
    arguments: Sequence[str],
    names: Sequence[str],
    types: Mapping[str, Attribute] | None = None,
    ordered: bool = False,
) -> dict[str, Any]:
    """The values that the `-i` arguments give, by input. Each is NAME=FILE, FILE or FOLDER.

    `types` says which inputs are sequences, maps or optionals, which a .pb file does not. `ordered`
    says that `names` are in the model's order; if not, a folder's files must name their inputs.
    """
    inputs: dict[str, Any] = {}
    typed = {name: (types or {}).get(name, UNKNOWN) for name in names}
    for argument in arguments:
        for name, value in _read_argument(*_split_argument(argument, names), typed, ordered):
            if name in inputs:
                raise InvalidInputError(f"input {name!r} is given twice")
            inputs[name] = value
    return inputs


def _split_argument(argument: str, names: Sequence[str]) -> tuple[str | None, Path]:
    """The input's name, or None, and the path in a `-i` argument.

    Both may contain "=", so the split is chosen by the model's names and the files that exist.
    """
    splits = [
        (argument[:i], os.path.expanduser(argument[i + 1 :]))  # few shells expand ~ after "="
        for i, character in enumerate(argument)
        if character == "="
    ]
    known = [(name, path) for name, path in splits if name in names]
    readings = [*known, (None, argument), *splits]
    fallback = next(iter(known or splits), (None, argument))
    name, path = next((reading for reading in readings if os.path.exists(reading[1])), fallback)
    if not path:
        raise InvalidInputError(f"-i {argument!r} names no file")
    return name, Path(path)


def _read_argument(
    name: str | None, path: Path, types: Mapping[str, Attribute], ordered: bool
) -> list[tuple[str, Any]]:
    """The name and the value of each input that one file or folder gives."""
    if os.path.isdir(path):
        return _select(name, list(_read_folder(path, types, ordered)), path)
    data = _read_data(path)
    sole_input = next(iter(types)) if len(types) == 1 else None
    if path.suffix.lower() == ".pb" and not data.startswith(_NUMPY_SIGNATURES):
        own_name, value = _parse_proto(data, path, types.get(name or sole_input or "", UNKNOWN))
        if name is None and own_name in types:
            name = own_name
    elif isinstance(value := _parse_numpy(data, path), list):
        if [key for key, _ in value] != [_UNNAMED_ARRAY] or _UNNAMED_ARRAY in types:
            return _select(name, value, path)
        value = value[0][1]
    if (name := sole_input if name is None else name) is None:
        raise InvalidInputError(
            f"say which input {path} is: -i NAME={path}, with one of {list(types)}"
        )
    return [(name, value)]


def _select(name: str | None, entries: list[tuple[str, Any]], path: Path) -> list[tuple[str, Any]]:
    """The entry called `name`, or all entries if it is None."""
    selected = [entry for entry in entries if name in (None, entry[0])]
    if name is not None and not selected:
        raise InvalidInputError(
            f"{path} holds {[key for key, _ in entries]}, and no array {name!r}"
        )
    return selected


def _read_folder(
    folder: Path, types: Mapping[str, Attribute], ordered: bool
) -> Iterator[tuple[str, Any]]:
    """The inputs in a test data folder. input_N.pb is the input that it names, or else the Nth."""
    matches = (re.fullmatch(r"input_(\d+)\.pb", path.name) for path in folder.glob("input_*.pb"))
    if not (files := sorted((int(match[1]), folder / match[0]) for match in matches if match)):
        raise InvalidInputError(
            f"the folder {folder} holds no input_0.pb: give one like ONNX's test_data_set_0"
        )
    by_position = dict(enumerate(types))
    for position, path in files:
        name = by_position.get(position)
        own_name, value = _parse_proto(_read_data(path), path, types.get(name or "", UNKNOWN))
        if not ordered and len(types) > 1 and own_name not in types:
            raise InvalidInputError(
                f"{path} names no input, and this program has not kept their order: "
                f"give each file as -i NAME=FILE, with one of {list(types)}"
            )
        if (name := own_name if own_name in types else name) is None:
            raise InvalidInputError(f"{path} is for no input. The model takes {list(types)}")
        yield name, value


def _read_data(path: Path) -> bytes:
    if not (data := read_bytes(path)):
        raise InvalidInputError(f"{path} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise InvalidInputError(f"{path} is a Git LFS pointer: fetch it with `git lfs pull`")
    return data


def _parse_proto(data: bytes, path: Path, type: Attribute) -> tuple[str, Any]:
    from ..onnx_io.values import parse_value  # IR with numpy inputs need not import onnx

    return parse_value(data, path, type)


def _parse_numpy(data: bytes, path: Path) -> "np.ndarray[Any, Any] | list[tuple[str, Any]]":
    """The array in an .npy file, or the named arrays in an .npz file."""
    problem = f"{path} is not a whole .npy or .npz file of numbers or strings"
    if not data.startswith(_NUMPY_SIGNATURES):
        raise InvalidInputError(f"{problem}, nor an ONNX .pb file")
    try:
        content: Any = np.load(io.BytesIO(data), allow_pickle=False)
        return list(content.items()) if hasattr(content, "files") else content
    except Exception as error:  # numpy, zipfile and each decompressor have their own exceptions
        pickled = "allow_pickle" in str(error)
        cause = "it holds Python objects, and pickles are never loaded" if pickled else error
        raise InvalidInputError(f"{problem}: {cause}") from None
