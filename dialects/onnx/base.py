"""The base of ONNX's operators, and the ops that give a graph its structure."""

from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.traits import ConstantLike, IsTerminator, Pure

from ...target.dtypes import Array
from ..attributes import Ints, Text, Texts
from ..base import BaseOp, require
from ..dense import Dense
from ..traits import InputPort, OutputPort
from ..types import tensor_type
from .types import contradicts, shape_of


class OnnxOp(BaseOp):
    """An ONNX operator, with its meaning in the newest opset."""

    OP_TYPE: ClassVar[str] = ""
    DOMAIN: ClassVar[str] = ""
    SINCE: ClassVar[int] = 0
    """The opset that introduced this version of the operator."""
    RANDOM: ClassVar[bool] = False

    def verify_(self) -> None:
        # An optional subgraph that is absent is a region with no block.
        for region in self.regions:
            ends = [isinstance(block.last_op, YieldOp) for block in region.blocks]
            require(ends in ([], [True]), "a subgraph must be one block that ends in onnx.yield")


@irdl_op_definition
class ConstantOp(OnnxOp, HasFolderInterface):
    """ONNX's Constant, with every form of its value as one dense tensor."""

    name = "onnx.Constant"
    OP_TYPE: ClassVar[str] = "Constant"
    SINCE: ClassVar[int] = 13
    output = result_def()
    value = prop_def(Dense)
    traits = traits_def(ConstantLike(), Pure())

    @classmethod
    def of(cls, value: Array | Dense) -> Self:
        dense = value if isinstance(value, Dense) else Dense.of(value)
        return cls.create(result_types=[tensor_type(*dense.data.spec)], properties={"value": dense})

    def fold(self) -> tuple[Dense]:
        return (self.value,)

    def verify_(self) -> None:
        _require_type_of(self.value, self.output)


class SchemalessOp(OnnxOp):
    """A node for which ONNX has no schema. Subclasses have the properties `attrs` and `absent`."""

    @property
    def node_inputs(self) -> list[SSAValue | None]:
        """The inputs in the node's own positions, with None for each that it leaves out."""
        values: list[SSAValue | None] = list(self.operands)
        absent = self.properties.get("absent")
        for position in absent.data if isinstance(absent, Ints) else ():
            values.insert(position, None)
        return values

    @property
    def node_attributes(self) -> dict[str, Any]:
        """The node's attributes as Python values."""
        attrs = self.properties.get("attrs")
        held = attrs.data.items() if isinstance(attrs, DictionaryAttr) else ()
        return {name: getattr(value, "data", value) for name, value in held}


@irdl_op_definition
class CustomOp(SchemalessOp):
    """A node that ONNX does not define."""

    name = "onnx.custom"
    inputs = var_operand_def()
    outputs = var_result_def()
    op_type = prop_def(Text)
    domain = prop_def(Text)
    attrs = opt_prop_def(DictionaryAttr)
    absent = opt_prop_def(Ints)
    """The positions of the inputs that the node leaves out."""
    graphs = opt_prop_def(Texts)
    """The attribute that each region stands for."""
    bodies = var_region_def()


@irdl_op_definition
class InputOp(BaseOp):
    """An input of the model, whose dimensions may be open."""

    name = "onnx.input"
    result = result_def()
    tensor = prop_def(Text)
    dims = opt_prop_def(Texts)
    """The name of each dimension, or "" for one that has none."""
    traits = traits_def(InputPort())

    def verify_(self) -> None:
        if self.dims is not None:
            rank = len(shape_of(self.result.type) or ())
            require(len(self.dims.data) == rank, f"dims must hold {rank} names, one for each axis")


@irdl_op_definition
class ParameterOp(BaseOp):
    """An initializer, whose value may still be trained or set."""

    name = "onnx.parameter"
    result = result_def()
    tensor = prop_def(Text)
    value = prop_def(Dense)

    def verify_(self) -> None:
        _require_type_of(self.value, self.result)


@irdl_op_definition
class OutputOp(BaseOp):
    """An output of the model."""

    name = "onnx.output"
    value = operand_def()
    tensor = prop_def(Text)
    declared = opt_prop_def(Attribute)
    """The type that the model states."""
    traits = traits_def(OutputPort())

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "an output cannot stand in a subgraph")
        if self.declared is not None and contradicts(self.declared, self.value.type):
            declaration = f"output {self.tensor.data!r} is declared as {self.declared}"
            require(False, f"{declaration}, but comes out as {self.value.type}")


@irdl_op_definition
class YieldOp(BaseOp):
    """The outputs of a subgraph."""

    name = "onnx.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())


def constant_of(value: SSAValue | None) -> Array | None:
    """The data of a value that an `onnx.Constant` defines."""
    owner = None if value is None else value.owner
    return owner.value.array if isinstance(owner, ConstantOp) else None


def _require_type_of(data: Dense, result: SSAValue) -> None:
    expected = tensor_type(*data.data.spec)
    if result.type != expected:
        require(False, f"the result should be {expected}, not {result.type}")
