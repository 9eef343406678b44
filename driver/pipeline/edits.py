"""`Pipeline`: the passes that one compilation runs, as a user may have edited them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, cast

from xdsl.passes import ModulePass

from ...errors import InvalidInputError
from . import registry
from .phases import PHASES, Phase
from .standard import Entry

PassLike: TypeAlias = ModulePass | type[ModulePass] | str
"""A pass, its class, or its name as `ipuc-opt -p` takes it."""


@dataclass(frozen=True)
class Slot:
    """One pass in its place in a pipeline."""

    phase: Phase
    group: str
    name: str
    standard: Entry | None
    """The standard pass that is here, or whose place this one took."""
    given: ModulePass | type[ModulePass] | None = None
    """What the user put here. Without it, this is the standard pass of that name."""

    @property
    def definition(self) -> ModulePass | type[ModulePass]:
        """The pass or its class, before any option is filled in."""
        return registry.passes()[self.name]() if self.given is None else self.given

    @property
    def open_fields(self) -> list[str]:
        """The pass's fields that the user has not set."""
        definition = self.definition
        return [
            field.name
            for field in fields(definition)
            if isinstance(definition, type) or getattr(definition, field.name) == field.default
        ]


def _slot(beside: Slot, new: PassLike, standard: Entry | None = None) -> Slot:
    """The slot for a pass that a user gave, once it is known to be a pass that can run."""
    if isinstance(new, str):
        if len(parsed := registry.parse_passes(new)) != 1:
            raise InvalidInputError(f"expected the name of one pass, not {new!r}")
        new = parsed[0]
    pass_class = cast(Any, new if isinstance(new, type) else type(new))
    if not issubclass(pass_class, ModulePass):
        raise InvalidInputError(f"a pass is a ModulePass, its class or its name, not {new!r}")
    if not isinstance(name := getattr(new, "name", None), str):
        raise InvalidInputError(f'{pass_class.__name__} needs a name, as in name = "my-pass"')
    if isinstance(new, type) and new.__abstractmethods__:
        raise InvalidInputError(f"the pass {name} has no apply method")
    return Slot(beside.phase, beside.group, name, standard, new)


@dataclass(frozen=True, repr=False)
class Pipeline:
    """The passes of a compilation. Each edit returns a new pipeline.

    A new pass joins the phase of the one named. If that one runs twice, an edit applies to both.
    """

    _slots: tuple[Slot, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the passes, in order."""
        return tuple(slot.name for slot in self._slots)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(self.names)})"

    def replace(self, name: str, new: PassLike) -> "Pipeline":
        """Runs `new` instead of the pass `name`."""
        return self._edit(name, lambda old: [_slot(old, new, old.standard)])

    def insert_after(self, name: str, new: PassLike) -> "Pipeline":
        """Runs `new` right after the pass `name`."""
        return self._edit(name, lambda old: [old, _slot(old, new)])

    def insert_before(self, name: str, new: PassLike) -> "Pipeline":
        """Runs `new` right before the pass `name`."""
        return self._edit(name, lambda old: [_slot(old, new), old])

    def without(self, name: str) -> "Pipeline":
        """Leaves out the pass `name`."""
        return self._edit(name, lambda _: [])

    def _edit(self, name: str, change: Callable[[Slot], Sequence[Slot]]) -> "Pipeline":
        if name not in self.names:
            raise InvalidInputError(
                f"the pipeline has no pass {name!r}; its passes are {', '.join(self.names)}"
            )
        groups = (change(slot) if slot.name == name else [slot] for slot in self._slots)
        return Pipeline(tuple(slot for group in groups for slot in group))

    def stages(self, phase: Phase | None = None) -> list[Slot]:
        """The slots of one phase, or of all, in order."""
        return [slot for slot in self._slots if phase in (None, slot.phase)]


def pipeline() -> Pipeline:
    """The standard pipeline, to edit and give to `ipuc.compile`."""
    entries = (
        (phase, group, entry)
        for phase in PHASES
        for group in phase.groups
        for entry in group.entries
    )
    return Pipeline(tuple(Slot(phase, group.name, x.name, x) for phase, group, x in entries))
