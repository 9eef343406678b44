"""Reads the .npy and .npz files that users give as inputs."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InvalidInputError
from ...utils.text_files import check_has_content, read_bytes

_SIGNATURES = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")


def read_data(path: Path) -> bytes:
    check_has_content(data := read_bytes(path), path)
    return data


def parse_numpy(data: bytes, path: Path) -> "np.ndarray[Any, Any] | list[tuple[str, Any]]":
    """The array in an .npy file, or the named arrays in an .npz file."""
    problem = f"{path} is not a whole .npy or .npz file of numbers or strings"
    if not data.startswith(_SIGNATURES):
        raise InvalidInputError(f"{problem}, nor an ONNX .pb file")
    try:
        content: Any = np.load(io.BytesIO(data), allow_pickle=False)
        return list(content.items()) if hasattr(content, "files") else content
    except Exception as error:  # numpy, zipfile and each decompressor have their own exceptions
        pickled = "allow_pickle" in str(error)
        cause = "it holds Python objects, and pickles are never loaded" if pickled else error
        raise InvalidInputError(f"{problem}: {cause}") from None
