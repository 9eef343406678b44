"""Takes a module through the pipeline, and makes it fit in tile memory if it can."""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..analysis.memory import MemoryUsage, find_overlap, memory_usage
from ..dialects.ipu import ConstantOp, ParameterOp
from ..dialects.module import ipu_of, target_of
from ..errors import Error, InvalidInputError, OutOfMemoryError
from ..report.data import report_data
from ..report.text import explain_overflow
from ..utils.collector import collector_paused
from .executable import Executable
from .options import MOST_IPUS, Options
from .pipeline import (
    PHASE_NAMES,
    PHASES,
    Hook,
    PhaseEnd,
    Step,
    absent_passes,
    check_legal,
    is_edited,
    no_hook,
    phases_done,
    steps_of,
)
from .source import Source, check_shapes, load_module, onnx_source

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
    ipus: cut the model across this many IPUs.
    remote_weights: keep the weights off the chip, and load each just before it is used.
    replicas: run this many copies; inputs and outputs gain a first axis, with a slice for each.
    precision: "float16" converts a float32 model; its inputs and outputs keep their types.
    partials: "float32" or "float16", the type in which float16 products are summed.
    half_partials: names of nodes that sum in float16, whatever `partials` says.
    memory_share: the share of a tile for one op's temporaries; lowered if the model won't fit.
    host_fallback: whether an op that the tiles cannot run may go to the host.
    host_nodes: names of nodes to run on the host.
    transfer_cluster_bytes: merge adjacent host transfers into copies of up to this size.
    inplace: whether a result may overwrite an operand that nothing needs any more.
    explain_inplace: print why each candidate for in-placing was refused or dropped.
    seed: the seed of the random ops.
    constant_weights: if False, `set_weights` may change the float initializers.
    loss: the name of a scalar tensor, which is returned too.
    gradients: names of tensors; the loss's gradient for each is returned as "Gradient___" + name.
    optimizer: such as `ipuc.SGD(0.01)`; each run is then a training step.
    frozen: names of weights that the optimizer leaves alone.
    accumulation: the optimizer steps at every so many runs, with their gradients combined.
    accumulation_reduction: "mean" or "sum", how they are combined.
    loss_scaling: a factor for the backward pass, which is taken out of the gradients again.
    pipeline: the passes to run, as an edit of `ipuc.pipeline()`.

    Every refusal is an `ipuc.Error`. If the model does not fit, it is an `OutOfMemoryError`.
    """
    checked = Options.of(options)
    return compile_module(load_module(model, checked), checked, source=model)


def compile_module(
    module: ModuleOp, options: Options, hook: Hook = no_hook, source: "Source | None" = None
) -> Executable:
    """Compiles a module from `load_module`, and uses it up."""
    with collector_paused():
        snapshots = lower(module, options, PHASE_NAMES[-1], hook)
    model = None if source is None else onnx_source(source)
    return Executable(snapshots, options.seed, options.optimizer, model)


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
    steps = steps_of(PHASES[done : PHASE_NAMES.index(until) + 1], options)
    if until != PHASE_NAMES[-1]:
        return snapshots | _run(steps, module, options, hook)
    first = next(
        (i for i, step in enumerate(steps) if {"memory_share", "ipus"} & {*step.options}),
        len(steps),
    )
    snapshots |= _run(steps[:first], module, options, hook)
    try:
        snapshots |= _fit(steps[first:], module, options, hook)
    except OutOfMemoryError as error:
        if needed := _ipus_that_would_do(steps[first:], module, options, error.report):
            error.report["ipus_needed"] = needed
            error.report["advice"].insert(
                0, f"It fits on {needed} IPUs: use ipus={needed} (--ipus)."
            )
            error.args = (explain_overflow(error.report),)
        raise
    if is_edited(PHASES[-1], options):
        _check_addresses(snapshots[until])
    return snapshots


def _check_addresses(module: ModuleOp) -> None:
    """The fast run reads no address, so it would hide a clash in those that the user wrote."""
    if overlap := find_overlap(module):
        first, second = (f"the {variable.spec} of {variable.node}" for variable in overlap)
        raise InvalidInputError(
            f"{first} and {second} are live at once and overlap in tile memory; "
            "remove the addresses to have them allocated"
        )


def _run(
    steps: Sequence[Step], module: ModuleOp, options: Options, hook: Hook
) -> dict[str, ModuleOp]:
    snapshots: dict[str, ModuleOp] = {}
    for step in steps:
        try:
            step.run(module, options, hook)
        except Error as error:
            if absent := absent_passes(step, options):
                error.args = (f"{error}\n(This pipeline runs without {', '.join(absent)}.)",)
            raise
        if isinstance(step, PhaseEnd):
            snapshots[step.phase.name] = module if step.phase is PHASES[-1] else module.clone()
    return snapshots


class _Attempt(NamedTuple):
    module: ModuleOp
    usage: MemoryUsage


def _fit(
    steps: Sequence[Step], start: ModuleOp, options: Options, hook: Hook
) -> dict[str, ModuleOp]:
    """Runs the steps that heed the memory share, and tightens it until the result fits."""
    failures: list[_Attempt] = []
    while True:
        module = start.clone()
        snapshots = _run(steps, module, options, hook)
        if (usage := memory_usage(module)).fits:
            return snapshots
        failures.append(_Attempt(module, usage))
        if not steps or _is_hopeless(start, options, [f.usage.peak_tile_bytes for f in failures]):
            break
        options = replace(options, memory_share=options.memory_share * _TIGHTENING)
        if options.explain_inplace:
            print("inplace: that did not fit; the lines below replace those above", file=sys.stderr)
    report = report_data(min(failures, key=lambda failure: failure.usage.peak_tile_bytes).module)
    raise OutOfMemoryError(explain_overflow(report), report)


def _ipus_that_would_do(
    steps: Sequence[Step], start: ModuleOp, options: Options, report: dict[str, Any]
) -> int | None:
    """Found by compiling, from the least number that could hold the weights."""
    target = target_of(start)
    capacity = target.tiles * target.data_bytes
    largest = max(
        (live["bytes"] for live in report["memory"]["live_at_peak"] if live["permanent"]), default=0
    )
    cuts_itself = any("ipus" in step.options for step in steps) and not any(
        map(ipu_of, start.walk())
    )
    if (
        not cuts_itself
        or largest > capacity
        or report["memory"]["peak_total_bytes"] > MOST_IPUS * capacity
    ):
        return None
    least = max(math.ceil(_weight_bytes(start, options) / capacity), options.ipus + 1)
    for count in sorted({least, least + 1, least + 2, 2 * least}):
        if count <= MOST_IPUS:
            with suppress(OutOfMemoryError):
                _fit(steps, start, replace(options, ipus=count, explain_inplace=False), no_hook)
                return count
    return None


def _is_hopeless(module: ModuleOp, options: Options, peaks: Sequence[int]) -> bool:
    # One halving may leave every plan as it was, so only two in a row show that it does not help.
    stalled = len(peaks) > 2 and min(peaks[-2:]) >= min(peaks[:-2])
    target = target_of(module)
    too_heavy = _weight_bytes(module, options) > options.ipus * target.tiles * target.data_bytes
    return stalled or too_heavy or len(peaks) > _RETRIES


def _weight_bytes(module: ModuleOp, options: Options) -> int:
    """A constant splat takes no room. A parameter does, whatever it starts as."""
    if options.remote_weights:
        return 0
    specs = (
        op.value.data.spec
        for op in module.walk()
        if isinstance(op, ParameterOp)
        or (isinstance(op, ConstantOp) and not op.value.data.is_splat)
    )
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in specs)
