"""`ipuc.load`, which makes an executable from an .ipux file."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ...errors import InvalidInputError
from ...utils.collector import collector_paused
from ...utils.files import as_path
from ..files.ipux import program
from ..files.ipux.functions import bind_functions
from ..pipeline.phases import PHASE_NAMES
from .executable import Executable

if TYPE_CHECKING:
    from onnx import ModelProto


@collector_paused()
def load(
    path: str | os.PathLike[str], *, callbacks: Mapping[str, Callable[..., Any]] | None = None
) -> Executable:
    """The program that `Executable.save` wrote, in the state that it had then.

    The file holds no code. Custom operators and vertices must be registered first, and `callbacks`
    gives the functions that a traced program calls, by their names.
    """
    if not isinstance(cast(object, callbacks), Mapping | None):
        raise InvalidInputError("callbacks must be a dict from names to functions")
    file: Path = as_path(path)
    content = program.read(file)
    with program.blamed_on_file(file):
        executable = _LoadedExecutable(content)
    try:
        bind_functions(content.module, callbacks or {})
    except InvalidInputError as error:
        raise InvalidInputError(f"cannot load {file}: {error}") from None
    return executable


class _LoadedExecutable(Executable):
    """An executable from a file, which holds neither the earlier phases nor the ONNX model."""

    def __init__(self, content: program.SavedProgram) -> None:
        snapshots = {PHASE_NAMES[-1]: content.module}
        super().__init__(snapshots, optimizer=content.compiled_optimizer)
        self._program.restore(content.replicas)
        self._optimizer = content.optimizer

    def ir(self, phase: str = "vertex") -> str:
        if phase in PHASE_NAMES[:-1]:
            raise InvalidInputError(
                f"a saved program holds only the vertex phase: compile the model to see {phase!r}"
            )
        return super().ir(phase)

    def to_onnx(self) -> "ModelProto":
        raise InvalidInputError(
            "a saved program does not hold its ONNX model: compile the model, "
            "and pass this program's weights() to set_weights"
        )
