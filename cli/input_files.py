"""Reads the inputs of `ipuc run` from .npy, .npz and ONNX .pb files, and test data folders."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from xdsl.ir import Attribute

from ..dialects.onnx import UNKNOWN
from ..driver.files.numpy_files import parse_numpy, read_data
from ..errors import InvalidInputError

_UNNAMED_ARRAY = "arr_0"
"""What `np.savez` calls an array that is passed without a keyword."""


def read_inputs(
    arguments: Sequence[str],
    names: Sequence[str],
    types: Mapping[str, Attribute] | None = None,
    ordered: bool = False,
    optional: Collection[str] = (),
) -> dict[str, Any]:
    """The values that the `-i` arguments give, by input. Each is NAME=FILE, FILE or FOLDER.

    `types` says which inputs are sequences, maps or optionals, which a .pb file does not. `ordered`
    says that `names` are in the model's order; if not, a folder's files must name their inputs.
    A file without a name is for the one input that is not `optional`.
    """
    inputs: dict[str, Any] = {}
    typed = {name: (types or {}).get(name, UNKNOWN) for name in names}
    required = [name for name in names if name not in optional] or names
    sole_input = required[0] if len(required) == 1 else None
    for argument in arguments:
        given, path = _split_argument(argument, names)
        for name, value in _read_argument(given, path, typed, ordered, sole_input):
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
    name: str | None,
    path: Path,
    types: Mapping[str, Attribute],
    ordered: bool,
    sole_input: str | None,
) -> list[tuple[str, Any]]:
    """The name and the value of each input that one file or folder gives."""
    if os.path.isdir(path):
        return _select(name, list(_read_folder(path, types, ordered, sole_input)), path)
    data = read_data(path)
    if path.suffix.lower() == ".pb":
        own_name, value = _parse_proto(data, path, types.get(name or sole_input or "", UNKNOWN))
        if name is None and own_name in types:
            name = own_name
    elif isinstance(value := parse_numpy(data, path), list):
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
    folder: Path, types: Mapping[str, Attribute], ordered: bool, sole_input: str | None
) -> Iterator[tuple[str, Any]]:
    """The inputs in a test data folder. input_N.pb is the input that it names, or else the Nth."""
    matches = (re.fullmatch(r"input_(\d+)\.pb", path.name) for path in folder.glob("input_*.pb"))
    if not (files := sorted((int(match[1]), folder / match[0]) for match in matches if match)):
        raise InvalidInputError(
            f"the folder {folder} holds no input_0.pb: give one like ONNX's test_data_set_0"
        )
    is_lone = sole_input is not None and len(files) == 1
    by_position = dict(enumerate([sole_input] if is_lone else types))
    for position, path in files:
        name = by_position.get(position)
        own_name, value = _parse_proto(read_data(path), path, types.get(name or "", UNKNOWN))
        if not ordered and not is_lone and len(types) > 1 and own_name not in types:
            raise InvalidInputError(
                f"{path} names no input, and this program has not kept their order: "
                f"give each file as -i NAME=FILE, with one of {list(types)}"
            )
        if (name := own_name if own_name in types else name) is None:
            raise InvalidInputError(f"{path} is for no input. The model takes {list(types)}")
        yield name, value


def _parse_proto(data: bytes, path: Path, type: Attribute) -> tuple[str, Any]:
    from ..onnx_io.values import parse_value  # IR with numpy inputs need not import onnx

    return parse_value(data, path, type)
