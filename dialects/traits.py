"""The traits through which generic code asks about the ops of any of our dialects."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.traits import ConstantLike, IsolatedFromAbove, MemoryWriteEffect, OpTrait

from .attributes import Text
from .base import require


class Port(OpTrait):
    """The op passes a named tensor between the program and its caller."""

    NAME_PROPERTY = "tensor"

    @classmethod
    def name_of(cls, op: Operation) -> str:
        """Returns the name under which the caller passes or receives the tensor of `op`."""
        name = op.properties[cls.NAME_PROPERTY]
        assert isinstance(name, Text)
        return name.data

    @classmethod
    def find_all(cls, root: Operation) -> Iterator[tuple[str, Operation]]:
        """The name and the op of each such port within `root`, in program order."""
        return ((cls.name_of(op), op) for op in root.walk() if op.has_trait(cls))


class InputPort(Port):
    """The op's result is an input of the program."""


class OutputPort(Port, MemoryWriteEffect):
    """The op's operand is an output of the program."""


class InputStream(Port, MemoryWriteEffect):
    """The op's result is the next item of a stream from the host, which it advances."""

    NAME_PROPERTY = "stream"


class Stores(MemoryWriteEffect):
    """The op writes what outlasts the run: a parameter, a remote buffer or a stream."""


class Assigns(Stores):
    """The op writes its second operand to the parameter that is its first."""


class ReadsParameter(OpTrait):
    """The op's result is the storage of a parameter, which outlasts the run."""


class Iterates(OpTrait):
    """The first argument of the op's body counts its iterations."""


class Aliases(OpTrait):
    """The op's result has no storage. It stands for that of the operands until it is read."""


class Reorders(OpTrait):
    """The op's result has each element of its operand exactly once."""


class Broadcasts(OpTrait):
    """The op's result may have each element of its operand several times."""


class SupportsFloat16(OpTrait):
    """The op means the same in float16 as in float32, so a conversion may rebuild it in either."""


@dataclass(frozen=True)
class IsolatedFunction(IsolatedFromAbove):
    """The op's body uses no value from outside, other than constants and other functions."""

    noun: str
    """What the dialect calls its values."""

    def verify(self, op: Operation) -> None:
        for value in (value for inner in op.walk() for value in inner.operands):
            owner = value.owner
            is_shared = isinstance(owner, Operation) and (
                owner.has_trait(ConstantLike) or owner.has_trait(IsolatedFunction)
            )
            require(is_shared or op.is_ancestor(owner), f"a function cannot capture a {self.noun}")
