"""The traits through which generic code asks about the ops of any of our dialects."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.traits import OpTrait

from .attributes import Text


class Port(OpTrait):
    """The op passes a named tensor between the program and its caller."""

    NAME_PROPERTY = "tensor"

    @classmethod
    def name_of(cls, op: Operation) -> str:
        name = op.properties[cls.NAME_PROPERTY]
        assert isinstance(name, Text)
        return name.data

    @classmethod
    def find_all(cls, root: Operation) -> Iterator[tuple[str, Operation]]:
        """The name and the op of each such port within `root`, in program order."""
        return ((cls.name_of(op), op) for op in root.walk() if op.has_trait(cls))


class InputPort(Port):
    """The op's result is an input of the program."""


class OutputPort(Port):
    """The op's operand is an output of the program."""


class InputStream(Port):
    """The op's result is the next item of a stream from the host."""

    NAME_PROPERTY = "stream"


class Stores(OpTrait):
    """The op writes what outlasts the run: a parameter, a remote buffer or a stream."""


class Aliases(OpTrait):
    """The op's result has no storage. It stands for that of the operands until it is read."""


@dataclass(frozen=True)
class Reorders(Aliases):
    """The op's result has each element of its operand exactly once."""
