"""Runs the pipeline on a module, and retries if the result does not fit."""

import math
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..analysis.memory import MemoryUsage, find_overlap, memory_usage
from ..dialects.ipu import ConstantOp, ParameterOp
from ..dialects.module import ipu_of, target_of
from ..dialects.presets import presets_of
from ..errors import CompileWarning, InvalidInputError, OutOfMemoryError
from ..report.data import report_data
from ..report.text import explain_overflow
from ..target.dtypes import Shape
from ..utils.collector import collector_paused
from ..utils.grouping import Finding, grouped_lines
from .executable import Executable
from .options import DECLARATIONS, MAX_IPUS, Options
from .parameter_storage import store_in_tile_order
from .pipeline import PHASE_NAMES, PHASES, Hook, check_legal, no_hook, phases_done
from .recomputing import Recomputing
from .running import Task, is_edited, options_taken, run_tasks, tasks_of
from .source import Source, check_shapes, load_module, load_source

if TYPE_CHECKING:
    from ..onnx_io.held_model import HeldModel

_REOPENED = 2
"""How many programs with opened defaults an executable keeps."""
_MAX_RETRIES = 4
_SHARE_FACTOR = 0.5
"""Each retry multiplies the memory share by this."""


@collector_paused()
def compile(model: Source, **options: Any) -> Executable:
    """Compiles an ONNX model or IR, with the keywords of `Options`."""
    checked = Options.of(options)
    module, held = load_source(model, checked)
    return compile_module(module, checked, model=held)


@collector_paused()
def compile_module(
    module: ModuleOp, options: Options, hook: Hook = no_hook, model: "HeldModel | None" = None
) -> Executable:
    """Compiles a module from `load_module`. The module is rewritten, and cannot be reused.

    `model` is what the module was imported from, which `Executable.to_onnx` needs.
    """
    last = PHASE_NAMES[-1]
    snapshots = lower(module, options, last, hook)
    if options.pipeline is not None:  # a user's pass may keep what it saw
        snapshots[last] = snapshots[last].clone()
    replacement = store_in_tile_order(snapshots[last], snapshots.values())
    if model is not None:
        model.replace_arrays(replacement)
    reopen = None
    if model is not None and (presets := presets_of(snapshots[last])):
        # The caller may yet change the arrays and files that gave the fixed values.
        fixed = {name: preset.value for name, preset in presets.items() if preset.is_fixed}
        reopen = lru_cache(_REOPENED)(partial(_reopen, model, replace(options, values=fixed)))
    return Executable(
        snapshots, options.seed, options.optimizer, model, owns_ir=True, reopen=reopen
    )


def _reopen(
    model: "HeldModel", options: Options, shapes: tuple[tuple[str, Shape], ...]
) -> Executable:
    """The model compiled again, to be fed the inputs in `shapes` in place of their defaults."""
    findings = (Finding(name, "", "", "input") for name, _ in shapes)
    warnings.warn(
        f"the model is compiled again to override the default of {grouped_lines(findings)[0]}, "
        "and report() and save() do not cover that program. To compile once, name each such input "
        f"in {DECLARATIONS['shapes']}",
        CompileWarning,
        stacklevel=4,
    )
    options = replace(options, shapes={**options.shapes, **dict(shapes)})
    return compile_module(load_module(model.whole(), options), options)


def lower(
    module: ModuleOp, options: Options, until: str, hook: Hook = no_hook
) -> dict[str, ModuleOp]:
    """Runs the phases through `until`, and returns the module at the end of each, by phase.

    If the module is already past some phases, the result starts with the last of those.
    """
    done = phases_done(module)
    snapshots: dict[str, ModuleOp] = {}
    if done:
        check_legal(module, PHASES[done - 1])
        check_shapes(module, options)
        if done == len(PHASES):
            _check_addresses(module)
        snapshots[PHASE_NAMES[done - 1]] = module.clone()
    tasks = tasks_of(PHASES[done : PHASE_NAMES.index(until) + 1], options)
    if until != PHASE_NAMES[-1]:
        return snapshots | run_tasks(tasks, module, options, hook)
    # A retry for fit starts at the first pass that takes an option that the retry changes.
    retried = (
        i for i, task in enumerate(tasks) if {"memory_share", "ipus"} & {*options_taken(task)}
    )
    first = next(retried, len(tasks))
    snapshots |= run_tasks(tasks[:first], module, options, hook)
    try:
        snapshots |= _fit(tasks[first:], module, options, hook)
    except OutOfMemoryError as error:
        if needed := _ipus_needed(tasks[first:], module, options, error.report):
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
    """Raises if live variables overlap at the addresses that a user wrote or a user's pass chose.

    The fast run reads no address, so it would hide the overlap.
    """
    if overlap := find_overlap(module):
        first, second = (f"the {variable.spec} of {variable.node}" for variable in overlap)
        raise InvalidInputError(
            f"{first} and {second} are live at once and overlap in tile memory; "
            "remove the addresses to have them allocated"
        )


class _Attempt(NamedTuple):
    """A compiled module that did not fit, and the memory that it takes."""

    module: ModuleOp
    usage: MemoryUsage


def _fit(
    tasks: Sequence[Task], start: ModuleOp, options: Options, hook: Hook
) -> dict[str, ModuleOp]:
    """Runs the tasks on copies of `start`, with a smaller memory share until the result fits.

    A training step also recomputes more, if the options leave that open.
    """
    failures: list[_Attempt] = []
    peaks: list[int] = []
    moderate_share = options.memory_share * _SHARE_FACTOR**2  # below it, plans get much slower
    recomputing = Recomputing(tasks, start, options, _weight_bytes(start, options))
    while True:
        module = start.clone()
        snapshots = run_tasks(recomputing.tasks, module, options, hook)
        if (usage := memory_usage(module)).fits:
            return snapshots
        failures.append(_Attempt(module, usage))
        peaks.append(usage.peak_tile_bytes)
        is_last = not tasks or _should_stop_retrying(start, options, peaks)
        share = options.memory_share * _SHARE_FACTOR
        if recomputing.tighten(usage, is_last):
            peaks.clear()
            share = max(share, moderate_share)
        elif is_last:
            break
        options = replace(options, memory_share=share)
        if options.explain_inplace:
            print("inplace: that did not fit; the lines below replace those above", file=sys.stderr)
    report = report_data(min(failures, key=lambda failure: failure.usage.peak_tile_bytes).module)
    raise OutOfMemoryError(explain_overflow(report), report)


def _ipus_needed(
    tasks: Sequence[Task], start: ModuleOp, options: Options, report: dict[str, Any]
) -> int | None:
    """A number of IPUs on which a model that overflowed does fit, or None if none is found.

    It compiles for a few numbers, starting from the fewest that could hold the weights.
    """
    target = target_of(start)
    capacity = target.tiles * target.data_bytes
    largest_permanent = max(
        (live["bytes"] for live in report["memory"]["live_at_peak"] if live["permanent"]), default=0
    )
    is_cut_automatically = any("ipus" in options_taken(task) for task in tasks) and not any(
        map(ipu_of, start.walk())
    )
    if (
        not is_cut_automatically
        or largest_permanent > capacity
        or report["memory"]["peak_total_bytes"] > MAX_IPUS * capacity
    ):
        return None
    fewest = max(math.ceil(_weight_bytes(start, options) / capacity), options.ipus + 1)
    for count in sorted({fewest, fewest + 1, fewest + 2, 2 * fewest}):
        if count <= MAX_IPUS:
            with suppress(OutOfMemoryError):
                _fit(tasks, start, replace(options, ipus=count, explain_inplace=False), no_hook)
                return count
    return None


def _should_stop_retrying(module: ModuleOp, options: Options, peaks: Sequence[int]) -> bool:
    """Whether a smaller memory share is unlikely to help, given the peak of each attempt."""
    # One halving may leave every plan as it was, so only two in a row show that it does not help.
    stalled = len(peaks) > 2 and min(peaks[-2:]) >= min(peaks[:-2])
    target = target_of(module)
    too_heavy = _weight_bytes(module, options) > options.ipus * target.tiles * target.data_bytes
    return stalled or too_heavy or len(peaks) > _MAX_RETRIES


def _weight_bytes(module: ModuleOp, options: Options) -> int:
    """The bytes that the weights take on the tiles.

    A constant splat takes none. A parameter takes its full size, even if it starts as a splat.
    """
    if options.remote_weights:
        return 0
    specs = (
        op.value.data.spec
        for op in module.walk()
        if isinstance(op, ParameterOp)
        or (isinstance(op, ConstantOp) and not op.value.data.is_splat)
    )
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in specs)
