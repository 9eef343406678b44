"""Keeps the module after prefixes of the pipeline, for later compilations to start from."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..utils.xdsl_internals import Snapshot, as_restored
from .calibration import run_calibrated, wants_samples
from .options.declarations import Options
from .pipeline.edits import Slot
from .pipeline.phases import Hook
from .pipeline.standard import RESTARTS
from .running import Task, configure
from .snapshots import Snapshots

_KEPT = 16
"""How many stretches are kept. A snapshot shares its weights and types with the others."""


class Prefix:
    """A module that has been through some of the pipeline, and from which others start."""

    def __init__(
        self, snapshot: Snapshot[ModuleOp], phases: Snapshots, module: ModuleOp | None = None
    ) -> None:
        self.snapshot, self._module = snapshot, module
        self.phases = phases
        """The module at the end of each phase, but for those that an earlier compilation ran."""

    @property
    def module(self) -> ModuleOp:
        """The module, to be read before the next `take`."""
        self._module = self._module or self.snapshot.restore()
        return self._module

    def take(self) -> ModuleOp:
        """Returns a module for passes to rewrite.

        Its uses are in one order wherever the compilation started, so reuse changes no program.
        """
        module, self._module = self._module, None
        return self.snapshot.restore() if module is None else as_restored(module)


class _Stretch(NamedTuple):
    """What the passes between two restarts made of a module."""

    settings: list[object]
    before: Snapshot[ModuleOp]
    after: Snapshot[ModuleOp]


class Prefixes:
    """Runs tasks, and skips each stretch that has already run on a like module with like options.

    Only the options that the stretch's own passes receive count. So when a smaller `memory_share`
    leaves the result of `ipu-sink-widening` as it was, the cut that follows is not planned again.
    The compilations that share one must have the same `sample_inputs`, if any.
    """

    def __init__(self) -> None:
        self._stretches = deque[_Stretch](maxlen=_KEPT)

    def extend(
        self,
        prefix: Prefix,
        tasks: Sequence[Task],
        options: Options,
        hook: Hook,
        own: Mapping[str, Options] | None = None,
    ) -> Prefix:
        """Returns `prefix` after the tasks. `own` is that of `run_tasks`."""
        for stretch in _stretches(tasks):
            settings = _settings(stretch, options, own or {})
            if (known := self._take(settings, prefix.snapshot)) is not None:
                prefix = Prefix(known.after, prefix.phases)
            else:
                before, module = prefix.snapshot, prefix.take()
                phases = run_calibrated(stretch, module, options, hook, before, own)
                prefix = Prefix(Snapshot(module), prefix.phases | phases, module)
                known = _Stretch(settings, before, prefix.snapshot)
            self._stretches.append(known)
        return prefix

    def finish(
        self,
        prefix: Prefix,
        tasks: Sequence[Task],
        options: Options,
        hook: Hook,
        own: Mapping[str, Options] | None = None,
    ) -> tuple[ModuleOp, Snapshots]:
        """Returns a new module that has been through the tasks, and its phases.

        The last stretch is not kept, as a compilation that shared it would be the same.
        """
        *_, last = (), *_stretches(tasks)
        prefix = self.extend(prefix, tasks[: len(tasks) - len(last)], options, hook, own)
        module = prefix.take()
        phases = run_calibrated(last, module, options, hook, prefix.snapshot, own)
        return module, prefix.phases | phases

    def _take(self, settings: list[object], before: Snapshot[ModuleOp]) -> _Stretch | None:
        for number, known in enumerate(self._stretches):
            if known.settings == settings and known.before.is_like(before):
                del self._stretches[number]
                return known
        return None


def _stretches(tasks: Sequence[Task]) -> Iterator[Sequence[Task]]:
    restarts = (
        n for n, task in enumerate(tasks) if isinstance(task, Slot) and task.name in RESTARTS
    )
    return (tasks[start:end] for start, end in pairwise(sorted({0, *restarts, len(tasks)})))


def _settings(tasks: Sequence[Task], options: Options, own: Mapping[str, Options]) -> list[object]:
    """Returns all that decides what the tasks make of a module."""
    slots = [task for task in tasks if isinstance(task, Slot)]
    settings: list[object] = [configure(slot, options) for slot in slots]
    settings += [
        (name, configure(slot, its))
        for slot in slots
        for name, its in own.items()
        if configure(slot, its) != configure(slot, options)
    ]
    if options.sample_inputs and any(map(wants_samples, slots)):  # they are run with these
        settings.append((options.ipus, options.outputs, options.seed))
    return settings
