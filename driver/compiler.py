"""Takes a module through the pipeline, and makes it fit in tile memory if it can."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..analysis.memory import MemoryUsage, find_overlap, memory_usage
from ..dialects.ipu import ConstantOp
from ..dialects.module import target_of
from ..errors import InvalidInputError, OutOfMemoryError
from ..report.data import report_data
from ..report.text import explain_overflow
from .executable import Executable
from .options import Options
from .pipeline import PHASE_NAMES, PHASES, Hook, Stage, check_legal, no_hook, phases_done, stages_of
from .source import Source, check_shapes, load_module

_RETRIES = 4
_TIGHTENING = 0.5
"""Each retry multiplies the memory share by this."""


def compile(model: Source, **options: Any) -> Executable:
    """Compiles a model for the tiles of an IPU.

    `model` is the path of an .onnx or .mlir file, an ONNX model as bytes or as a `ModelProto`, or
    an xDSL module. It is left unchanged. The options are:

    dims: values for named dimensions, such as `{"batch": 1}`.
    shapes: shapes for inputs, such as `{"x": (1, 3, 224, 224)}`.
    outputs: names of inner tensors to return beside the model's outputs.
    target: "mk1", "mk2" (the default), "bow", "c600", a TOML file or a `Target`.
    tiles: use only this many of the target's tiles.
    partials: "float32" or "float16", the type in which float16 products are summed.
    half_partials: names of nodes that sum in float16, whatever `partials` says.
    memory_share: the share of a tile for one op's temporaries; lowered if the model won't fit.
    host_fallback: whether an op that the tiles cannot run may go to the host.

    Every refusal is an `ipuc.Error`. If the model does not fit, it is an `OutOfMemoryError`.
    """
    checked = Options.of(options)
    return compile_module(load_module(model, checked), checked)


def compile_module(module: ModuleOp, options: Options, hook: Hook = no_hook) -> Executable:
    """Compiles a module from `load_module`, and uses it up."""
    return Executable(lower(module, options, PHASE_NAMES[-1], hook))


def lower(
    module: ModuleOp, options: Options, until: str, hook: Hook = no_hook
) -> dict[str, ModuleOp]:
    """The module at the end of each phase, from the last that it has completed through `until`."""
    done = phases_done(module)
    snapshots: dict[str, ModuleOp] = {}
    if done:
        check_legal(module, PHASES[done - 1])
        check_shapes(module, options)
        if done == len(PHASES):
            _check_addresses(module)
        snapshots[PHASE_NAMES[done - 1]] = module.clone()
    stages = stages_of(PHASES[done : PHASE_NAMES.index(until) + 1])
    if until != PHASE_NAMES[-1]:
        return snapshots | _run(stages, module, options, hook)
    first = next(
        (i for i, stage in enumerate(stages) if "memory_share" in stage.options), len(stages)
    )
    snapshots |= _run(stages[:first], module, options, hook)
    return snapshots | _fit(stages[first:], module, options, hook)


def _check_addresses(module: ModuleOp) -> None:
    """The fast run reads no address, so it would hide a clash in those that the user wrote."""
    if overlap := find_overlap(module):
        first, second = (f"the {variable.spec} of {variable.node}" for variable in overlap)
        raise InvalidInputError(
            f"{first} and {second} are live at once and overlap in tile memory; "
            "remove the addresses to have them allocated"
        )


def _run(
    stages: Sequence[Stage], module: ModuleOp, options: Options, hook: Hook
) -> dict[str, ModuleOp]:
    snapshots: dict[str, ModuleOp] = {}
    for stage in stages:
        stage.run(module, options, hook)
        if stage.ends_phase:
            snapshots[stage.phase.name] = module if stage.phase is PHASES[-1] else module.clone()
    return snapshots


class _Attempt(NamedTuple):
    module: ModuleOp
    usage: MemoryUsage


def _fit(
    stages: Sequence[Stage], start: ModuleOp, options: Options, hook: Hook
) -> dict[str, ModuleOp]:
    """Runs the stages that heed the memory share, and tightens it until the result fits."""
    failures: list[_Attempt] = []
    while True:
        module = start.clone()
        snapshots = _run(stages, module, options, hook)
        if (usage := memory_usage(module)).fits:
            return snapshots
        failures.append(_Attempt(module, usage))
        if not stages or _is_hopeless(start, [f.usage.peak_tile_bytes for f in failures]):
            break
        options = replace(options, memory_share=options.memory_share * _TIGHTENING)
    report = report_data(min(failures, key=lambda failure: failure.usage.peak_tile_bytes).module)
    raise OutOfMemoryError(explain_overflow(report), report)


def _is_hopeless(module: ModuleOp, peaks: Sequence[int]) -> bool:
    # One halving may leave every plan as it was, so only two in a row show that it does not help.
    stalled = len(peaks) > 2 and min(peaks[-2:]) >= min(peaks[:-2])
    target = target_of(module)
    too_heavy = _weight_bytes(module) > target.tiles * target.data_bytes
    return stalled or too_heavy or len(peaks) > _RETRIES


def _weight_bytes(module: ModuleOp) -> int:
    blobs = (op.value.data for op in module.walk() if isinstance(op, ConstantOp))
    specs = (blob.spec for blob in blobs if not blob.is_splat)
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in specs)
