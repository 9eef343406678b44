"""Runs the slots of a pipeline, and gives each pass the options that it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.entries import entry_name
from ..dialects.module import set_phase
from ..dialects.verify import verify_module
from ..errors import Error, InvalidInputError
from ..utils.xdsl_internals import Snapshot
from .files.reproducer import reproducing
from .options.declarations import PASS_FIELDS, Options
from .pipeline import registry
from .pipeline.edits import Slot, pipeline
from .pipeline.phases import PHASES, Hook, Phase, check_legal
from .snapshots import Snapshots


@dataclass(frozen=True)
class PhaseEnd:
    """The checks that close a phase, whichever passes it had."""

    phase: Phase


Task: TypeAlias = Slot | PhaseEnd
"""One item of a compilation's work: a pass, or the checks at the end of a phase."""


def tasks_of(phases: Sequence[Phase], options: Options) -> list[Task]:
    """The work of these phases, in order."""
    chosen = options.pipeline or pipeline()
    return [task for phase in phases for task in (*chosen.stages(phase), PhaseEnd(phase))]


def is_edited(phase: Phase, options: Options) -> bool:
    """Whether the user's pipeline differs from the standard one in this phase."""
    standard = pipeline()
    return (options.pipeline or standard).stages(phase) != standard.stages(phase)


def options_received(slot: Slot) -> dict[str, str]:
    """The fields of a slot's pass that receive an option, each with the option's name."""
    return {name: PASS_FIELDS[name].name for name in slot.open_fields if name in PASS_FIELDS}


@dataclass
class _History:
    """A copy of a module, and the passes that the module has been through since.

    Running them again gives the input of a pass that has raised. That spares a copy for each pass.
    """

    copy: Snapshot[ModuleOp]
    passes: list[tuple[ModulePass, Mapping[str, ModulePass]]]
    """Each pass, and the forms of it that ran on entry points with options of their own."""
    may_overwrite: bool = True

    def replay(self) -> ModuleOp:
        module = self.copy.restore()
        for configured, own in self.passes:
            registry.apply_pass(configured, registry.new_context(), module, own)
        return module


def run_tasks(
    tasks: Sequence[Task],
    module: ModuleOp,
    options: Options,
    hook: Hook,
    copy: Snapshot[ModuleOp] | None = None,
    own: Mapping[str, Options] | None = None,
) -> Snapshots:
    """Rewrites `module`, and returns it as it was at the end of each phase that finished.

    `copy` is a snapshot of the module that the caller already has. `own` replaces the options of
    some programs, by their `entry_name`.
    """
    snapshots, history = Snapshots(), _History(copy or Snapshot(module), [])
    for task in tasks:
        try:
            if isinstance(task, Slot):
                _run_pass(task, module, options, hook, history, own or {})
                continue
            _end_phase(task.phase, module)
            if task.phase is PHASES[-1]:
                snapshots[task.phase.name] = module
            else:
                history = _History(Snapshot(module), [])
                snapshots[task.phase.name] = history.copy
        except Error as error:
            if absent := _absent_passes(task.phase, options):
                error.args = (f"{error}\n(This pipeline runs without {', '.join(absent)}.)",)
            raise
    return snapshots


def _run_pass(
    slot: Slot,
    module: ModuleOp,
    options: Options,
    hook: Hook,
    history: _History,
    own: Mapping[str, Options],
) -> None:
    forms = {name: configure(slot, its) for name, its in own.items()}
    configured = forms.get(entry_name(module)) or configure(slot, options)
    is_foreign = not registry.is_ours(configured)
    with hook(configured, module), reproducing(configured, history.replay):
        context, in_doubt = registry.new_context(), history.may_overwrite or is_foreign
        history.may_overwrite = registry.apply_pass(configured, context, module, forms, in_doubt)
    history.passes.append((configured, forms))
    if is_foreign:
        try:
            verify_module(module)
        except Error as error:
            raise InvalidInputError(f"the pass {slot.name} left invalid IR: {error}") from None
        history.copy, history.passes = Snapshot(module), []  # A user's pass is never replayed.


def _end_phase(phase: Phase, module: ModuleOp) -> None:
    """Checks and records that the phase is done."""
    check_legal(module, phase)
    verify_module(module)
    set_phase(module, phase.name)


def configure(slot: Slot, options: Options) -> ModulePass:
    """The slot's pass with the options filled in. An option at its default leaves the pass's."""
    definition, given = slot.definition, {option.name for option in options.given()}
    values = {
        name: options.for_pass(name)
        for name, option in options_received(slot).items()
        if option in given or name in _required_fields(definition)
    }
    if isinstance(definition, type):
        return definition(**values)
    return replace(definition, **values) if values else definition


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
    slots = options.pipeline.stages()
    for slot in slots:
        required = _required_fields(slot.given) if isinstance(slot.given, type) else []
        if unset := [name for name in required if name not in PASS_FIELDS]:
            raise InvalidInputError(
                f"the pass {slot.name} needs {', '.join(unset)}: give an instance"
            )
    problems = [
        f"{option} needs the pass {wanted.name}, or a replacement that takes the option"
        for option in options.changed()
        for wanted in pipeline().stages()
        if wanted.standard and option.name in wanted.standard.takes.split()
        if not any(_stands_in(slot, wanted, option.name, options) for slot in slots)
    ]
    if problems:
        raise InvalidInputError("\n".join(problems))


def _stands_in(slot: Slot, wanted: Slot, option: str, options: Options) -> bool:
    """Whether the pass in `slot` does for `option` what the standard pass `wanted` would.

    It must be in that one's place, or be an addition to its phase. It must also receive the option,
    if the standard pass does, or have been given the same value by the user.
    """
    is_in_place = wanted.name in (slot.name, slot.standard and slot.standard.name)
    names = [name for name, each in options_received(wanted).items() if each == option]
    if not names or slot.given is None:
        return is_in_place
    unset = object()
    return (is_in_place or (slot.standard is None and slot.phase == wanted.phase)) and all(
        name not in getattr(slot.given, "consults", ())
        and (name in slot.open_fields or getattr(slot.given, name, unset) == options.for_pass(name))
        for name in names
    )
