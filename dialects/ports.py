"""The record of a module's ports: the named tensors that a caller feeds, reads or sets.

    builtin.module attributes {ipu.ports = #ipu.ports<
      weight "mean" {statistic, untrained},
      state "past" {next = "present", narrowed},
      gradient "Gradient___w" {of = "w"},
      optimizer_state "Optimizer___velocity___w" {of = "w"}
    >}

A port that the record leaves out is the plain input, output or weight that its op makes it. An
entry may outlive its op, as that of an input which has become a constant does.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias, get_args

from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ..errors import InvalidInputError
from .attributes import Int, Ints, PlainAttr, Text, Texts
from .base import require
from .dense import Dense
from .literals import format_literal, quote
from .splits import Split

PORTS = "ipu.ports"
"""The module attribute that holds the record."""

Role: TypeAlias = Literal[
    "weight", "input", "output", "preset", "state", "gradient", "optimizer_state"
]
Mark: TypeAlias = Literal[
    "untrained",  # The optimizer leaves the weight alone.
    "known",  # The model's file shows that this initializer is a weight or a buffer.
    "maybe_buffer",  # The file leaves open which of the two it is.
    "statistic",  # A batch norm keeps it up, and replicas share their mean of it.
    "undone",  # The forward pass changes it, and a step that is skipped must not.
    "accumulator",  # It sums one replica's gradients from run to run, until a step takes them.
    "unreached",  # The loss does not depend on the tensor, so its gradient is zeros.
    "narrowed",  # The model's float32 is held in float16.
    "read_in_float16",  # It is held wider, but a run casts it to float16.
    "rebatched",  # The model took one sample, and the input now has a slice for each of several.
]

_ALLOWED: dict[Role, str] = {
    "weight": "tied type dims split untrained known maybe_buffer statistic undone read_in_float16",
    "input": "rebatched",
    "output": "",
    "preset": "type dims value position rebatched",
    "state": "next type dims value position split undone narrowed read_in_float16 rebatched",
    "gradient": "of unreached",
    "optimizer_state": "of split accumulator read_in_float16",
}
"""The fields and marks that each role may have."""
_REQUIRED: dict[Role, str] = {"preset": "type value", "gradient": "of"}
_PLAIN: tuple[Role, ...] = "weight", "input", "output"
_LITERALS: dict[str, type[PlainAttr[Any]]] = {
    "of": Text,
    "next": Text,
    "tied": Texts,
    "dims": Texts,
    "position": Int,
    "split": Ints,
}


@dataclass(frozen=True)
class PortInfo:
    """What the record says of one port."""

    role: Role
    of: str | None = None
    """The tensor whose gradient this is, or the weight for which the optimizer keeps it."""
    next: str | None = None
    """The output that replaces this state after each run."""
    tied: tuple[str, ...] = ()
    """The further names of a weight that several modules share."""
    type: Attribute | None = None
    """The type that the model declares for an input which has a default or a fixed value."""
    dims: tuple[str, ...] = ()
    """The names of the dimensions of that type."""
    value: Dense | None = None
    """That default or value. A weight that is a default has its own instead."""
    position: int | None = None
    """Where a fixed input stood among the model's inputs."""
    split: tuple[int, ...] = ()
    """The fields of the `Split` by which the slices of a tensor-parallel program divide it."""
    marks: frozenset[Mark] = frozenset()

    def given(self) -> dict[str, Any]:
        """Returns the fields that are set, apart from the role and the marks."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self)[1:-1])
        return {name: value for name, value in values if value is not None and value != ()}


def _parse_entry(parser: AttrParser) -> tuple[str, PortInfo]:
    given: dict[str, Any] = {}
    marks: set[Any] = set()

    def item() -> None:
        if (key := parser.parse_identifier()) in get_args(Mark):
            marks.add(key)
            return
        if key not in (*_LITERALS, "type", "value"):
            parser.raise_error(f"a port has no field or mark {key!r}")
        parser.parse_punctuation("=")
        if key in _LITERALS:
            given[key] = _LITERALS[key].parse_bare(parser)
        else:
            given[key] = parser.parse_type() if key == "type" else Dense(Dense.parse_bare(parser))

    if (role := parser.parse_identifier()) not in _ALLOWED:
        parser.raise_error(f"there is no role {role!r}; the roles are {', '.join(_ALLOWED)}")
    name = Text.parse_bare(parser)
    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, item)
    return name, PortInfo(role, **given, marks=frozenset(marks))


def _format_entry(name: str, port: PortInfo) -> str:
    items = [
        f"{key} = {value.format_bare() if isinstance(value, Dense) else format_literal(value)}"
        for key, value in port.given().items()
    ]
    details = ", ".join([*items, *sorted(port.marks)])
    return f"{port.role} {quote(name)}" + (f" {{{details}}}" if details else "")


@irdl_attr_definition
class PortsAttr(Data[tuple[tuple[str, PortInfo], ...]]):
    """The role of each port of a module, and what else is known of it, by the port's name."""

    name = "ipu.ports"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[tuple[str, PortInfo], ...]:
        angles = parser.Delimiter.ANGLE
        return tuple(parser.parse_comma_separated_list(angles, lambda: _parse_entry(parser)))

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            with printer.indented():
                printer.print_string(",".join("\n" + _format_entry(*entry) for entry in self.data))
            printer.print_string("\n")

    def verify(self) -> None:
        for name, count in Counter(name for name, _ in self.data).items():
            require(count == 1, f"the port {name!r} is recorded {count} times")
        for name, port in self.data:
            axis, *sizes = port.split or (0, 1, 1)
            is_split = len(sizes) == 2 and axis >= 0 < min(sizes) and sizes[0] % sizes[1] == 0
            require(is_split, f"the split of {name!r} needs an axis, a block and its units")
            has = {*port.given(), *port.marks}
            if extra := has.difference(_ALLOWED[port.role].split()):
                raise VerifyException(f"the {port.role} {name!r} cannot have {min(extra)!r}")
            if missing := set(_REQUIRED.get(port.role, "").split()) - has:
                raise VerifyException(f"the {port.role} {name!r} needs {min(missing)!r}")


def ports_of(module: Operation) -> dict[str, PortInfo]:
    """Returns the entries of a module's record, by the port's name."""
    if (record := module.attributes.get(PORTS)) is None:
        return {}
    if not isinstance(record, PortsAttr):
        raise InvalidInputError(f"{PORTS} must be #{PortsAttr.name}<...>, not {record}")
    return dict(record.data)


def splits_of(module: Operation) -> dict[str, Split]:
    """Returns the split of each parameter or state of which a slice holds only a part."""
    return {name: Split(*port.split) for name, port in ports_of(module).items() if port.split}


def ports_with(module: Operation, word: Role | Mark) -> set[str]:
    """Returns the names of the recorded ports that have a role or a mark."""
    return {name for name, x in ports_of(module).items() if word == x.role or word in x.marks}


def record_ports(module: Operation, ports: Mapping[str, PortInfo]) -> None:
    """Adds `ports` to the record, in place of any entries of the same names."""
    plain = list(map(PortInfo, _PLAIN))
    entries = tuple(
        entry for entry in (ports_of(module) | dict(ports)).items() if entry[1] not in plain
    )
    if not entries:
        module.attributes.pop(PORTS, None)
        return
    try:
        module.attributes[PORTS] = PortsAttr(entries)
    except VerifyException as error:
        raise InvalidInputError(f"{PORTS}: {error}") from None


def mark_ports(module: Operation, mark: Mark, names: Iterable[str], on: bool = True) -> None:
    """Sets or clears a mark. A port without an entry gets the first role that allows the mark."""
    ports = ports_of(module)
    new = PortInfo(next(role for role, allowed in _ALLOWED.items() if mark in allowed.split()))
    for name in sorted(names):
        port = ports.get(name, new)
        ports[name] = replace(port, marks=port.marks | {mark} if on else port.marks - {mark})
    record_ports(module, ports)


def record_generated(module: Operation, ports: Mapping[str, PortInfo]) -> None:
    """Records ports whose ops a pass has just added, under names that it made up.

    It raises if the model has a port of its own under one of these names.
    """
    named = (op.properties.get("tensor") for op in module.walk())
    uses = Counter(name.data for name in named if isinstance(name, Text))
    uses.update(ports_of(module).keys())
    if taken := [name for name in ports if uses[name] > 1]:
        raise InvalidInputError(
            f"training needs the name {taken[0]!r} for a tensor of its own, but the model already "
            "has one of that name: rename the model's"
        )
    record_ports(module, ports)
