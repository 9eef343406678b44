"""The form that a node has between ONNX's protobuf and the IR, in which it can be upgraded."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import OptionalDef

from ..dialects.onnx import OPERATORS, UNKNOWN, ConstantOp
from ..errors import UnsupportedError


class UnsupportedNodeError(UnsupportedError):
    """The node being imported uses a feature that ipuc lacks. The importer adds the node's name."""


@dataclass
class DecodedNode:
    """A node with its inputs resolved and its attributes decoded, in the form of its own opset."""

    op_type: str
    opset: int
    inputs: list[SSAValue | None]
    attributes: dict[str, Any]
    wanted: list[bool]
    """For each output, whether the node gives it a name."""
    block: Block
    location: LocationAttr
    graphs: dict[str, Region] = field(default_factory=dict[str, Region])

    def input(self, index: int) -> SSAValue | None:
        """The input at `index`, or None if it is absent."""
        return self.inputs[index] if index < len(self.inputs) else None

    def set_input(self, index: int, value: SSAValue | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value

    def constant(self, value: Any, dtype: Any = np.int64) -> SSAValue:
        """Adds an `onnx.Constant` to the block, and returns its result."""
        op = ConstantOp.of(np.asarray(value, dtype))
        op.location = self.location
        self.block.add_op(op)
        return op.output

    def emit(self, op_type: str, *inputs: SSAValue | None, **attributes: Any) -> SSAValue:
        """Adds a helper op of the newest opset to the block, and returns its one result."""
        op = OPERATORS[op_type].make(inputs, [UNKNOWN], **attributes)
        op.location = self.location
        self.block.add_op(op)
        return op.results[0]

    def finish(self) -> list[SSAValue | None]:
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
        op = cls.make(self.inputs, types, regions, **self.attributes)
        op.location = self.location
        self.block.add_op(op)
        return list(op.positional_results)
