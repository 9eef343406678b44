"""Runs the stages of a pipeline, and gives each pass the options that it takes."""

from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.module import set_phase
from ..dialects.verify import verify_module
from ..errors import Error, InvalidInputError
from .options.base import Option
from .options.declarations import PASS_FIELDS, Options
from .pipeline import registry
from .pipeline.phases import PHASES, Hook, Phase, Stage, check_legal, pipeline


@dataclass(frozen=True)
class PhaseEnd:
    """The checks that close a phase, whichever passes it had."""

    phase: Phase


Task: TypeAlias = Stage | PhaseEnd
"""One item of a compilation's work: a pass, or the checks at the end of a phase."""


def tasks_of(phases: Sequence[Phase], options: Options) -> list[Task]:
    """The work of these phases, in order."""
    chosen = options.pipeline or pipeline()
    return [task for phase in phases for task in (*chosen.stages(phase), PhaseEnd(phase))]


def is_edited(phase: Phase, options: Options) -> bool:
    """Whether the user's pipeline differs from the standard one in this phase."""
    standard = pipeline()
    return (options.pipeline or standard).stages(phase) != standard.stages(phase)


def options_taken(task: Task) -> list[str]:
    """The options that a task's pass carries out. It only reads those in its `consults`."""
    consulted = () if isinstance(task, PhaseEnd) else getattr(task.definition, "consults", ())
    return [name for name in _options_given(task) if name not in consulted]


def _options_given(task: Task) -> list[str]:
    """The fields of a task's pass that receive an option. A field that the user set does not."""
    if isinstance(task, PhaseEnd):
        return []
    definition = task.definition
    return [
        field.name
        for field in fields(definition)
        if field.name in PASS_FIELDS
        and (isinstance(definition, type) or getattr(definition, field.name) == field.default)
    ]


def run_tasks(
    tasks: Sequence[Task], module: ModuleOp, options: Options, hook: Hook
) -> dict[str, ModuleOp]:
    """Rewrites `module`, and returns it as it was at the end of each phase that finished."""
    snapshots: dict[str, ModuleOp] = {}
    for task in tasks:
        try:
            if isinstance(task, Stage):
                _run_pass(task, module, options, hook)
            else:
                snapshots[task.phase.name] = _end_phase(task.phase, module)
        except Error as error:
            if absent := _absent_passes(task.phase, options):
                error.args = (f"{error}\n(This pipeline runs without {', '.join(absent)}.)",)
            raise
    return snapshots


def _run_pass(stage: Stage, module: ModuleOp, options: Options, hook: Hook) -> None:
    configured = configure(stage, options)
    with hook(configured, module):
        registry.apply_pass(configured, registry.new_context(), module)
    if stage.given is not None:
        try:
            verify_module(module)
        except Error as error:
            raise InvalidInputError(f"the pass {stage.name} left invalid IR: {error}") from None


def _end_phase(phase: Phase, module: ModuleOp) -> ModuleOp:
    """Checks and records that the phase is done, and returns a module that no pass will change."""
    check_legal(module, phase)
    verify_module(module)
    set_phase(module, phase.name)
    return module if phase is PHASES[-1] else module.clone()


def configure(stage: Stage, options: Options) -> ModulePass:
    """The stage's pass with the options filled in. An option at its default leaves the pass's."""
    definition = stage.definition
    wanted = [*_fields_of(options.given()), *_required_fields(definition)]
    values = {name: options.for_pass(name) for name in _options_given(stage) if name in wanted}
    if isinstance(definition, type):
        return definition(**values)
    return replace(definition, **values) if values else definition


def _fields_of(options: Sequence[Option[Any, Any]]) -> list[str]:
    return [name for name, option in PASS_FIELDS.items() if option in options]


def _required_fields(definition: ModulePass | type[ModulePass]) -> list[str]:
    return [
        field.name
        for field in fields(definition)
        if field.init and field.default is field.default_factory is MISSING
    ]


def _absent_passes(last: Phase, options: Options) -> list[str]:
    """The standard passes that the user's pipeline lacks, up to the end of the phase `last`."""
    names = (options.pipeline or pipeline()).names
    phases = PHASES[: PHASES.index(last) + 1]
    return [name for phase in phases for name in phase.passes if name not in names]


def check_pipeline(options: Options) -> None:
    """Raises if an edited pipeline cannot honour an option, or has a pass that cannot be built."""
    if options.pipeline is None:
        return
    stages = options.pipeline.stages()
    for stage in stages:
        required = _required_fields(stage.given) if isinstance(stage.given, type) else []
        if unset := [name for name in required if name not in PASS_FIELDS]:
            raise InvalidInputError(
                f"the pass {stage.name} needs {', '.join(unset)}: give an instance"
            )
    problems = dict.fromkeys(
        f"{PASS_FIELDS[field]} needs the pass {name}, or a replacement that takes the option"
        for field in _fields_of(options.changed())
        for name in _missing_passes(field, stages, options)
    )
    if problems:
        raise InvalidInputError("\n".join(problems))


def _missing_passes(field: str, stages: Sequence[Stage], options: Options) -> Iterator[str]:
    """The standard passes that the option behind `field` needs, and that `stages` lack."""
    option = PASS_FIELDS[field]
    for name in option.also_needs_passes:
        if not any(name in (stage.name, stage.replaces) for stage in stages):
            yield name
    takers = [stage for stage in stages if _honours(stage, field, options)]
    if option.needs_passes == "none" or (option.needs_passes == "any" and takers):
        return
    standard = {s.name: s.phase for s in pipeline().stages() if field in options_taken(s)}
    for name, phase in standard.items():
        for taker in takers:
            # A pass that is not in the place of another may do the work of any in its phase.
            roles = standard.keys() & {taker.name, taker.replaces}
            if name in roles or (not roles and taker.phase == phase):
                break
        else:
            yield name


def _honours(stage: Stage, field: str, options: Options) -> bool:
    """Whether the stage's pass receives the option, or was given the same value by the user."""
    if field in options_taken(stage):
        return True
    is_instance = isinstance(stage.given, ModulePass)
    return is_instance and getattr(stage.given, field, MISSING) == options.for_pass(field)
