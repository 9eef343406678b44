"""Reads the .npy and .npz files that users give as inputs."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InvalidInputError
from ...utils.text_files import read_bytes

NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")


def read_data(path: Path) -> bytes:
    if not (data := read_bytes(path)):
        raise InvalidInputError(f"{path} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise InvalidInputError(f"{path} is a Git LFS pointer: fetch it with `git lfs pull`")
    return data


def parse_numpy(data: bytes, path: Path) -> "np.ndarray[Any, Any] | list[tuple[str, Any]]":
    """The array in an .npy file, or the named arrays in an .npz file."""
    problem = f"{path} is not a whole .npy or .npz file of numbers or strings"
    if not data.startswith(NUMPY_SIGNATURES):
        raise InvalidInputError(f"{problem}, nor an ONNX .pb file")
    try:
        content: Any = np.load(io.BytesIO(data), allow_pickle=False)
        return list(content.items()) if hasattr(content, "files") else content
    except Exception as error:  # numpy, zipfile and each decompressor have their own exceptions
        pickled = "allow_pickle" in str(error)
        cause = "it holds Python objects, and pickles are never loaded" if pickled else error
        raise InvalidInputError(f"{problem}: {cause}") from None
