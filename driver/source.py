"""Loads a user's model, in any form, as a module, and checks the options against it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp, StringAttr

from ..dialects.attributes import Ints
from ..dialects.batch import batch_of
from ..dialects.entries import entries_of
from ..dialects.guesses import guess_weights
from ..dialects.limits import MAX_TILES_OF_A_REPLICA
from ..dialects.module import (
    OF_THE_MACHINE,
    chip_of,
    io_tiles_of,
    set_io_tiles,
    set_replicas,
    set_target,
)
from ..dialects.presets import presets_of
from ..dialects.traits import InputPort, OutputPort, Port, Stores
from ..dialects.types import spec_of
from ..errors import InvalidInputError
from ..passes.ipu.declare_state import declare_state
from ..passes.onnx.fix_values import fix_values
from ..passes.onnx.open_defaults import open_defaults
from ..utils.collector import collector_paused
from ..utils.files import as_path
from ..utils.xdsl_internals import Snapshot
from .files.numpy_files import parse_numpy, read_data
from .importers import Held, Source, import_source
from .options.declarations import DECLARATIONS, Options
from .pipeline.phases import PHASE_NAMES, PHASES, phases_done
from .running import check_pipeline, is_edited

_FOR_ONE_PROGRAM = ("loss", "sample_inputs", "state", "values")
"""The options that describe the ports of one program. An entry point's IR has to say those."""


def port_names(module: ModuleOp, port: type[Port]) -> list[str]:
    """The distinct names of the module's ports of one kind, in any dialect."""
    return list(dict(port.find_all(module)))


def check_shapes(module: ModuleOp, options: Options) -> None:
    """Raises if the option `shapes` contradicts a module whose input shapes are already fixed."""
    inputs = dict(InputPort.find_all(module))
    presets = presets_of(module)
    for name, shape in options.shapes.items():
        value = presets[name].value if name in presets and name not in inputs else None
        if value is not None and value.shape == shape:
            continue
        if name not in inputs:
            raise InvalidInputError(
                f"{DECLARATIONS['shapes']}: there is no input {name!r}; "
                f"the inputs are {list(inputs)}"
            )
        stated, type = inputs[name].properties.get("shape"), inputs[name].results[0].type
        fixed = stated.data if isinstance(stated, Ints) else spec_of(type).shape
        if batch := batch_of(inputs[name]):
            fixed = (batch, *fixed[1:])
        if shape != fixed:
            raise InvalidInputError(
                f"input {name!r} has the shape {list(fixed)} in this IR, not {list(shape)}"
            )


def load_module(source: Source, options: Options) -> ModuleOp:
    """A new module for `source`, with the options' target and replicas recorded on it."""
    return load_source(source, options, hold=False)[0]


@collector_paused()
def load_source(
    source: Source, options: Options, hold: bool = True
) -> tuple[ModuleOp, "Held | None"]:
    """What `load_module` returns and, with `hold`, the model unless `source` is IR."""
    check_pipeline(options)
    module, is_ir, model = import_source(source, options, hold)
    guess_weights(module)
    return _prepared(module, is_ir, options), model


class Loader:
    """Imports a model once, and gives what `load_module` would for each of several options.

    They must agree on what the import reads: the outputs, the loss, the gradients, whether there is
    an optimizer, and `weights`.
    """

    @collector_paused()
    def __init__(self, source: Source, options: Options) -> None:
        module, self._is_ir, _ = import_source(source, options, hold=False)
        guess_weights(module)
        self._imported = Snapshot(module)

    def __call__(self, options: Options) -> ModuleOp:
        check_pipeline(options)
        return _prepared(self._imported.restore(), self._is_ir, options)


def _prepared(module: ModuleOp, is_ir: bool, options: Options) -> ModuleOp:
    """Applies to an imported module the options that no pass takes."""
    if is_ir:
        _check_ir_input(module, options)
    fix_values(module, {name: _read_value(given) for name, given in options.values.items()})
    open_defaults(module, options.shapes)
    declare_state(module, options.state)
    _apply_target(module, options)
    if options.replicas > 1:
        set_replicas(module, options.replicas)
    return module


def join_entries(programs: Mapping[str, ModuleOp]) -> ModuleOp:
    """Makes loaded modules the entry points of one, which is for the machine of the first."""
    first = next(iter(programs.values())).attributes
    machine = {key: value for key, value in first.items() if key in OF_THE_MACHINE}
    for name, program in programs.items():
        program.sym_name = StringAttr(name)
        for key in OF_THE_MACHINE:
            program.attributes.pop(key, None)
    return ModuleOp(list(programs.values()), machine)


def _read_value(given: Any) -> Any:
    """The array in the file that an entry of the option `values` names, or else the entry."""
    if not (isinstance(given, os.PathLike) or (isinstance(given, str) and given.endswith(".npy"))):
        return given
    path = as_path(cast(Any, given))
    if isinstance(array := parse_numpy(read_data(path), path), list):
        raise InvalidInputError(f"{DECLARATIONS['values']}: {path} is an archive, not one array")
    return array


def _check_ir_input(module: ModuleOp, options: Options) -> None:
    """Raises if the IR computes nothing, or is past a phase that an option or an edit is for."""
    if entries_of(module):
        for option in (x for x in options.changed() if x.name in _FOR_ONE_PROGRAM):
            raise InvalidInputError(f"{option} cannot apply to a module with several entry points")
    outputs = port_names(module, OutputPort)
    if not outputs and not any(op.has_trait(Stores) for op in module.walk()):
        raise InvalidInputError(
            "the IR has no output op, store or assign, so there is nothing to compile"
        )
    if absent := [name for name in options.outputs if name not in outputs]:
        raise InvalidInputError(
            f"{DECLARATIONS['outputs']}: IR does not keep the names of inner tensors. Ask for "
            f"{absent[0]!r} when the ONNX model is compiled, or add an output op to the IR"
        )
    done = PHASE_NAMES[: phases_done(module)]
    for option in options.changed():
        if option.phase in done:
            raise InvalidInputError(
                f"{option} cannot apply: this IR is past the {option.phase} phase, which settles it"
            )
    for phase in PHASES[: len(done)]:
        if is_edited(phase, options):
            raise InvalidInputError(
                f"the pipeline's changes to the {phase.name} phase cannot apply: this IR is past it"
            )


def _apply_target(module: ModuleOp, options: Options) -> None:
    """Records the target on the module. IR that is past the ipu phase must keep its own."""
    recorded = chip_of(module)
    target = options.target or recorded
    if options.tiles is not None:
        if options.tiles > target.tiles:
            raise InvalidInputError(
                f"{DECLARATIONS['tiles']}: {target.name} has {target.tiles} tiles, "
                f"not {options.tiles}"
            )
        target = replace(target, tiles=options.tiles)
    if target.tiles * options.ipus > MAX_TILES_OF_A_REPLICA:
        raise InvalidInputError(
            f"{DECLARATIONS['ipus']}: {options.ipus} IPUs of {target.tiles:,} tiles are past the "
            f"limit of {MAX_TILES_OF_A_REPLICA:,} tiles in all"
        )
    if target != recorded and "ipu" in PHASE_NAMES[: phases_done(module)]:
        raise InvalidInputError(
            f"this IR is already planned for {recorded.name} with {recorded.tiles} tiles. "
            "For another target, start from the model or its onnx IR, or edit ipu.target"
        )
    if (aside := options.io_tiles or io_tiles_of(module)) >= target.tiles:
        raise InvalidInputError(
            f"{DECLARATIONS['io_tiles']}: {aside:,} would leave none of the {target.tiles:,} tiles "
            "to compute"
        )
    set_target(module, target)
    if aside:
        set_io_tiles(module, aside)
