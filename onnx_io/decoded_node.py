"""The form that a node has between ONNX's protobuf and the IR, in which it can be upgraded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from xdsl.ir import Region
from xdsl.irdl import OptionalDef
from xdsl.utils.exceptions import VerifyException

from ..dialects.onnx import OPERATORS, UNKNOWN
from ..errors import UnsupportedError
from .builder import Builder, Value

Outputs: TypeAlias = Sequence[Value | None]
"""What stands for the outputs of a node, in their positions."""


class UnsupportedNodeError(UnsupportedError):
    """The node being imported uses a feature that ipuc lacks. The importer adds the node's name."""


@dataclass(eq=False, kw_only=True)
class DecodedNode(Builder):
    """A node with its inputs resolved and its attributes decoded, in the form of its own opset.

    It is also the builder of the ops that stand for it.
    """

    op_type: str
    opset: int
    inputs: list[Value | None] = field(default_factory=list[Value | None])
    attributes: dict[str, Any] = field(default_factory=dict[str, Any])
    graphs: dict[str, Region] = field(default_factory=dict[str, Region])

    def input(self, index: int) -> Value | None:
        """The input at `index`, or None if it is absent."""
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Value:
        """The input at `index`, which must be present."""
        if (value := self.input(index)) is None:
            raise VerifyException(f"input {index} is missing")
        return value

    def __setitem__(self, index: int, value: Value | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value

    def copy(self) -> Self:
        return replace(self, inputs=list(self.inputs), attributes=dict(self.attributes))

    def finish(self) -> Outputs:
        """Adds the node's own op, and returns its outputs. It must have the newest form by now."""
        cls = OPERATORS[self.op_type]
        if stale := self.attributes.keys() - cls.property_classes().keys():
            raise UnsupportedNodeError(f"{min(stale)!r} of opset {self.opset} is not supported")
        definition = cls.get_irdl_definition()
        regions = [self.graphs.get(name) or Region() for name, _ in definition.regions]
        # An output may go unnamed although the operator always has it.
        optional = [isinstance(d, OptionalDef) for _, d in definition.results]
        types = [
            None if not wanted and optional[index : index + 1] == [True] else UNKNOWN
            for index, wanted in enumerate(self.wanted)
        ]
        operands = [value and value.ssa for value in self.inputs]
        self.insert(op := cls.make(operands, types, regions, **self.attributes))
        return self.wrap(op.positional_results)
