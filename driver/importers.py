"""The forms in which a model can come, each with the importer that makes a module of it."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

from xdsl.dialects.builtin import ModuleOp

from ..dialects.verify import verify_module
from ..errors import InvalidInputError
from ..utils.text_files import read_text
from .files.ir_text import parse_module
from .options.declarations import Options

if TYPE_CHECKING:
    from onnx import ModelProto

    from ..onnx_io.held_model import HeldModel
    from ..torch_io.model import CapturedModel

Source: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto | ModuleOp | CapturedModel"
"""An ONNX model, IR or a captured PyTorch module, in any of its forms."""
Held: TypeAlias = "HeldModel | CapturedModel"
"""A model as it is kept beside its program, to be compiled again or written as ONNX."""


class Imported(NamedTuple):
    module: ModuleOp
    is_ir: bool
    """Whether the user wrote the module, which may then be past a phase or lack an output."""
    model: "Held | None" = None


def import_source(source: Source, options: Options, hold: bool) -> Imported:
    """Makes a new module of `source`. With `hold`, an ONNX model is kept to be written again."""
    given = Path(source) if isinstance(source, str | os.PathLike) else source
    for accepts, importer in _IMPORTERS:
        if accepts(given):
            return importer(given, options, hold)
    raise InvalidInputError(
        "a model is a path, bytes, an onnx.ModelProto or an xDSL module, "
        f"not {type(source).__name__}"
    )


def is_ir_file(source: object) -> bool:
    return isinstance(source, Path) and source.suffix.lower() == ".mlir"


def _is_onnx(source: object) -> bool:
    from onnx import ModelProto

    return isinstance(source, Path | bytes | ModelProto)


def is_captured(source: object) -> TypeGuard["CapturedModel"]:
    loaded = sys.modules.get("ipuc.torch_io.model")  # as it is, if there is such a model
    return loaded is not None and isinstance(source, loaded.CapturedModel)


def source_of(model: Held) -> Source:
    return model if is_captured(model) else model.whole()


def _clone_module(module: ModuleOp, options: Options, hold: bool) -> Imported:
    verify_module(module)
    return Imported(module.clone(), is_ir=True)


def _parse_ir(path: Path, options: Options, hold: bool) -> Imported:
    module = parse_module(read_text(path), path, weights=options.weights).module
    verify_module(module)
    return Imported(module, is_ir=True)


def _import_onnx(source: "Path | bytes | ModelProto", options: Options, hold: bool) -> Imported:
    from ..onnx_io import import_model
    from ..onnx_io.held_model import import_and_hold

    loss = () if options.loss is None else (options.loss,)
    trains = options.optimizer is not None
    arguments = source, (*options.outputs, *loss), options.gradients, trains, options.weights
    module, model = import_and_hold(*arguments) if hold else (import_model(*arguments), None)
    return Imported(module, is_ir=False, model=model)


def _import_captured(model: "CapturedModel", options: Options, hold: bool) -> Imported:
    from ..torch_io.importer import import_capture

    outputs = options.outputs if options.loss is None else (*options.outputs, options.loss)
    settings = options.gradients, options.optimizer is not None, model.draws_in_pytorch
    return Imported(import_capture(model.capture, outputs, *settings), is_ir=False, model=model)


# The first row that accepts a source imports it. ONNX is last because importing `onnx` takes a
# second, which IR need not pay.
_IMPORTERS: list[tuple[Callable[[object], bool], Callable[[Any, Options, bool], Imported]]] = [
    (lambda source: isinstance(source, ModuleOp), _clone_module),
    (is_ir_file, _parse_ir),
    (is_captured, _import_captured),
    (_is_onnx, _import_onnx),
]
