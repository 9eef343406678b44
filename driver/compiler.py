"""Runs the pipeline on a module."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..analysis.memory import find_overlap
from ..dialects.presets import presets_of
from ..errors import CompileWarning, InvalidInputError, OutOfMemoryError
from ..report.data import report_data
from ..target.dtypes import Shape
from ..utils.collector import collector_paused
from ..utils.grouping import Finding, grouped_lines
from ..utils.memo import RecentCache
from ..utils.xdsl_internals import Snapshot
from .calibration import run_calibrated
from .executable.executable import Executable
from .executable.variants import Variants
from .fitting import fit, retry_start
from .importers import Held, Source, source_of
from .options.declarations import DECLARATIONS, Options
from .pipeline.phases import PHASE_NAMES, PHASES, Hook, check_legal, no_hook, phases_done
from .prefixes import Prefix, Prefixes
from .running import is_edited, tasks_of
from .snapshots import Snapshots
from .source import check_shapes, load_module, load_source

_REOPENED = 2
"""How many programs with opened defaults an executable keeps."""


@collector_paused()
def compile(model: Source, hook: Hook = no_hook, /, **options: Any) -> Executable:
    """Compiles an ONNX model or IR, with the keywords of `Options`."""
    checked = Options.of(options)
    module, held = load_source(model, checked)
    return compile_module(module, checked, hook, held)


@collector_paused()
def compile_module(
    module: ModuleOp, options: Options, hook: Hook = no_hook, model: "Held | None" = None
) -> Executable:
    """Compiles a module from `load_module`. The module is rewritten, and cannot be reused.

    `model` is what the module was imported from, which `Executable.to_onnx` needs.
    """
    last = PHASE_NAMES[-1]
    snapshots = lower(module, options, last, hook)
    if options.pipeline is not None:  # a user's pass may keep what it saw
        snapshots[last] = snapshots[last].clone()
    reopen = None
    if model is not None and (presets := presets_of(snapshots[last])):
        # The caller may yet change the arrays and files that gave the fixed values.
        fixed = {name: preset.value for name, preset in presets.items() if preset.is_fixed}
        reopen = RecentCache[Executable](_REOPENED).of(
            partial(_reopen, model, replace(options, values=fixed))
        )
    variants = model and Variants(model, options, _compile_variant)
    return Executable(snapshots, options.seed, options.optimizer, variants, reopen=reopen)


@collector_paused()
def _compile_variant(source: Source, options: Options) -> Executable:
    """Compiles a program that is only simulated, beside one that has been seen to fit."""
    with warnings.catch_warnings(action="ignore", category=CompileWarning):  # as that has warned
        module = load_module(source, options)
        return Executable(lower(module, options, PHASE_NAMES[-1], must_fit=False), options.seed)


@collector_paused()
def report_module(
    module: ModuleOp,
    options: Options,
    hook: Hook = no_hook,
    series: Prefixes | None = None,
    retries: bool = True,
) -> dict[str, Any]:
    """Compiles a module as `compile_module` does, and returns its report even if it overflows."""
    last = PHASE_NAMES[-1]
    try:
        return report_data(lower(module, options, last, hook, retries, series)[last])
    except OutOfMemoryError as error:
        return error.report


def _reopen(model: Held, options: Options, shapes: tuple[tuple[str, Shape], ...]) -> Executable:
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
    return compile_module(load_module(source_of(model), options), options)


def lower(
    module: ModuleOp,
    options: Options,
    until: str,
    hook: Hook = no_hook,
    must_fit: bool = True,
    series: Prefixes | None = None,
) -> Snapshots:
    """Runs the phases through `until`, and returns the module at the end of each, by phase.

    If the module is already past some phases, the result starts with the last of those. One of a
    `series` reuses the work of the others, and is only for its figures: it may lack the earlier
    phases, and no more IPUs are tried for advice.
    """
    done = phases_done(module)
    snapshots = Snapshots()
    if done:
        check_legal(module, PHASES[done - 1])
        check_shapes(module, options)
        if done == len(PHASES):
            _check_addresses(module)
        snapshots[PHASE_NAMES[done - 1]] = module.clone()
    tasks = tasks_of(PHASES[done : PHASE_NAMES.index(until) + 1], options)
    if until != PHASE_NAMES[-1] or not (must_fit or series):
        return snapshots | run_calibrated(tasks, module, options, hook)
    first, prefixes = retry_start(tasks), series or Prefixes()
    start = Prefix(Snapshot(module), snapshots, module)
    start = prefixes.extend(start, tasks[:first], options, hook)
    if must_fit:
        snapshots = fit(prefixes, tasks[first:], start, options, hook, advises=series is None)
    else:
        _, snapshots = prefixes.finish(start, tasks[first:], options, hook)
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
