"""Writes a program to an .ipux file, and reads it back. docs/reference/ipux.md has the format."""

import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ....analysis.memory import find_overlap, memory_usage
from ....dialects.entries import programs_of
from ....dialects.verify import verify_module
from ....errors import InvalidInputError, UnsupportedError
from ....passes.optimizers import Optimizer
from ....runtime.program import SavedState
from ...pipeline.phases import PHASES, check_legal, phases_done
from ..migration import migrate
from .container import ArrayWriter, read_array, read_file, write_file
from .functions import with_portable_names
from .module import decode_module, encode_module
from .state import decode_optimizer, decode_state, encode_optimizer, encode_state


class SavedProgram(NamedTuple):
    """The contents of an .ipux file."""

    module: ModuleOp
    replicas: Sequence[SavedState]
    compiled_optimizer: Optimizer | None
    """The optimizer that the program was compiled with."""
    optimizer: Optimizer | None
    """The optimizer as it was last set."""


def write(saved: SavedProgram, path: Path, attachments: Mapping[str, bytes] = {}) -> None:
    arrays = ArrayWriter()
    index = encode_module(with_portable_names(saved.module), arrays) | {
        "replicas": [encode_state(replica, arrays) for replica in saved.replicas],
        "compiled_optimizer": encode_optimizer(saved.compiled_optimizer),
        "optimizer": encode_optimizer(saved.optimizer),
    }
    if attachments:
        data = {name: np.frombuffer(x, np.uint8) for name, x in attachments.items()}
        index["attachments"] = {name: arrays.add(x) for name, x in data.items()}
    write_file(path, index, arrays)


def read_attachments(path: Path) -> dict[str, bytes]:
    """Returns what a frontend has stored beside the program. That means nothing to `read`."""
    text, data = read_file(path)
    with blamed_on_file(path):
        records = json.loads(text).get("attachments", {})
        return {name: read_array(record, data).tobytes() for name, record in records.items()}


def read(path: Path) -> SavedProgram:
    """Returns the contents of the file at `path`, after verifying its program."""
    text, data = read_file(path)
    with blamed_on_file(path):
        index = json.loads(text)
        module = decode_module(index, data)
        migrate(module)
        _check_program(module)
        replicas = [decode_state(replica, data) for replica in index["replicas"]]
        optimizers = (decode_optimizer(index[key]) for key in ("compiled_optimizer", "optimizer"))
        return SavedProgram(module, replicas, *optimizers)


def _check_program(module: ModuleOp) -> None:
    module.verify(verify_nested_ops=False)
    verify_module(module)
    if phases_done(module) != len(PHASES):
        raise ValueError("it is not a finished vertex program")
    check_legal(module, PHASES[-1])
    if find_overlap(module):
        raise ValueError("two variables overlap in tile memory")
    if not all(memory_usage(each).fits for each in programs_of(module)):
        raise ValueError("it does not fit in tile memory")


@contextmanager
def blamed_on_file(path: Path) -> Generator[None]:
    """A context that reports any exception within it as a fault of the file at `path`.

    A correct checksum does not prove that ipuc wrote the file, so its content may be anything.
    """
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot load {path}: {error}") from None
    except Exception as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{path} is damaged: {cause}") from error
