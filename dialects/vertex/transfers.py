"""The ops that move data between the tiles and the host, or state that outlasts a run.

The host may reorder a tensor as it goes to the tiles: a variable holds its `views`. On the way
back, `views` lead from the variable to the tensor.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.dialects.builtin import FunctionType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from ..attributes import Flag, Int, Ints, Text
from ..base import require
from ..dense import Dense
from ..host import ValueType, held_types
from ..remote import RemoteBuffer, check_access, check_load
from ..replicas import held_spec
from ..traits import InputPort, InputStream, OutputPort, Stores
from ..types import Spec, spec_of
from ..views import chain_shape, invert_chain
from .attributes import PiecesAttr, VariableType, ViewsAttr, layout_of
from .control import callee_of
from .ops import VertexOp, require_complete


class TransferOp(VertexOp):
    """An op for which the host reads each variable in `sent`, then writes each of `variables`."""

    @property
    def sent(self) -> Sequence[SSAValue]:
        """The variables that the host reads."""
        return [value for value in self.operands if isinstance(value.type, VariableType)]

    def check(self) -> None:
        for variable in (*self.sent, *self.variables):
            require_complete(layout_of(variable))


class InboundOp(TransferOp):
    """A transfer to the tiles, which writes a variable with `views` of a tensor of `shape`."""

    result = result_def(VariableType)
    shape = prop_def(Ints)
    views = prop_def(ViewsAttr, default_value=ViewsAttr(()))

    @property
    def spec(self) -> Spec:
        """The type of the tensor on the host, before the views."""
        return Spec(self.shape.data, layout_of(self.result).dtype)

    def check(self) -> None:
        super().check()
        layout, viewed = layout_of(self.result), chain_shape(self.shape.data, self.views.data)
        require(viewed == layout.shape, f"an input of {list(viewed)} cannot fill a {layout.spec}")


class OutboundOp(TransferOp):
    """A transfer from the tiles, which reads `views` of a variable. They may only reorder it."""

    value = operand_def(VariableType)
    views = prop_def(ViewsAttr, default_value=ViewsAttr(()))

    @property
    def spec(self) -> Spec:
        """The type of the tensor on the host, after the views."""
        layout = layout_of(self.value)
        return Spec(chain_shape(layout.shape, self.views.data), layout.dtype)

    def check(self) -> None:
        super().check()
        reorders = invert_chain(layout_of(self.value).shape, self.views.data) is not None
        require(reorders, "the host cannot slice or broadcast an output")


@irdl_op_definition
class InputOp(InboundOp):
    """Writes a variable with `views` of the program's input `tensor`."""

    name = "vertex.input"
    tensor = prop_def(Text)
    traits = traits_def(InputPort())


@irdl_op_definition
class OutputOp(OutboundOp):
    """Returns `views` of a variable as the program's result `tensor`."""

    name = "vertex.output"
    tensor = prop_def(Text)
    traits = traits_def(OutputPort())


@irdl_op_definition
class HostLoadOp(InboundOp):
    """The next item of a stream."""

    name = "vertex.host_load"
    stream = prop_def(Text)
    traits = traits_def(InputStream())


@irdl_op_definition
class HostStoreOp(OutboundOp):
    """Adds an item to a stream."""

    name = "vertex.host_store"
    stream = prop_def(Text)
    traits = traits_def(Stores())


@irdl_op_definition
class RemoteBufferOp(RemoteBuffer, TransferOp):
    """Declares `slots` tensors off the chip, which last from run to run."""

    name = "vertex.remote_buffer"

    def check(self) -> None:
        self.check_declaration()


@irdl_op_definition
class RemoteLoadOp(InboundOp):
    """Writes a variable with `views` of slot `offset` of a remote buffer, or of its first."""

    name = "vertex.remote_load"
    offset = opt_operand_def(VariableType)
    buffer = prop_def(Text)
    traits = traits_def(MemoryReadEffect())

    def check(self) -> None:
        super().check()
        check_load(self, self.buffer.data, self.spec, self.offset and layout_of(self.offset).spec)


@irdl_op_definition
class RemoteStoreOp(OutboundOp):
    """Writes `views` of a variable to slot `offset` of a remote buffer, or to its first."""

    name = "vertex.remote_store"
    value = operand_def(VariableType)  # again, as inherited operands would come last
    offset = opt_operand_def(VariableType)
    buffer = prop_def(Text)
    traits = traits_def(Stores())

    def check(self) -> None:
        super().check()
        check_access(self, self.buffer.data, self.spec, self.offset and layout_of(self.offset).spec)


@irdl_op_definition
class RemoteCodeLoadOp(TransferOp):
    """Brings a function's code on to the chip. It changes no value."""

    name = "vertex.remote_code_load"
    function = operand_def(FunctionType)

    def check(self) -> None:
        callee_of(self.function)


@irdl_op_definition
class SendOp(TransferOp):
    """Makes a host value of a view of each variable, in one transfer."""

    name = "vertex.send"
    values = var_operand_def(VariableType)
    copies = var_result_def(ValueType)
    pieces = prop_def(PiecesAttr)

    @property
    def variables(self) -> Sequence[SSAValue]:
        return ()

    def check(self) -> None:
        super().check()
        require(len(self.pieces.data) == len(self.operands), "expected one piece for each operand")
        pairs = zip(map(layout_of, self.operands), self.pieces.data, strict=True)
        sent = [Spec(chain_shape(x.shape, piece.views), x.dtype) for x, piece in pairs]
        held = [spec_of(type) for type in held_types(self.results)]
        require(sent == held, "each result must hold the type of its piece")


@irdl_op_definition
class ReceiveOp(TransferOp):
    """Writes a new variable with each host value, in one transfer."""

    name = "vertex.receive"
    values = var_operand_def(ValueType)
    copies = var_result_def(VariableType)

    def check(self) -> None:
        super().check()
        held = [spec_of(type) for type in held_types(self.operands)]
        same = held == [layout_of(result).spec for result in self.results]
        require(same, "each result must have the type that its operand holds")


@irdl_op_definition
class SeedOp(TransferOp):
    """A new 64-bit seed each time that it runs."""

    name = "vertex.seed"
    result = result_def(VariableType)
    salt = prop_def(Int, default_value=Int(0))
    shared = prop_def(Flag, default_value=Flag(False))
    """Whether all replicas draw the same, where each would have a sequence of its own."""
    traits = traits_def(MemoryWriteEffect())

    def check(self) -> None:
        require(layout_of(self.result).spec == ((), np.uint64), "a seed must be a ui64 scalar")
        require(self.salt.data >= 0, "the salt cannot be negative")


@irdl_op_definition
class ParameterOp(InboundOp):
    """A variable that keeps its value from run to run. It starts as `views` of `value`."""

    name = "vertex.parameter"
    tensor = prop_def(Text)
    value = prop_def(Dense)
    shards = opt_prop_def(Int)
    """With it, each of so many replicas holds only its shard of the flattened value."""

    @property
    def is_permanent(self) -> bool:
        return True

    @property
    def is_assigned(self) -> bool:
        """Whether the program gives the parameter a new value."""
        users = ((use.operation, use.index) for use in self.result.uses)
        return any(isinstance(op, AssignOp) and index % 2 == 0 for op, index in users)

    def check(self) -> None:
        super().check()
        held = held_spec(self, self.value.data.spec, self.shards)
        require(held == self.spec, f"the value must be a {self.spec}")
        reorders = invert_chain(self.shape.data, self.views.data) is not None
        require(reorders, "a parameter cannot be sliced or broadcast")


@irdl_op_definition
class AssignOp(TransferOp):
    """Gives parameters their values for the next run. The operands are `%parameter, %value` pairs.

    It must end the program. A value that already lies at its parameter's address is not copied. The
    op does not read the parameters, so an op before it may overwrite them.
    """

    name = "vertex.assign"
    SPANS_IPUS: ClassVar[bool] = True  # each pair lies on one
    pairs = var_operand_def(VariableType)
    traits = traits_def(Stores())

    @property
    def parameters(self) -> list[ParameterOp]:
        return [op for value in self.operands[::2] if isinstance(op := value.owner, ParameterOp)]

    @property
    def sent(self) -> Sequence[SSAValue]:
        return self.operands[1::2]

    def check(self) -> None:
        distinct = len(set(self.parameters)) * 2 == len(self.operands)
        require(distinct, "expected distinct parameters, each followed by its new value")
        top_level = self.parent is self.parameters[0].parent if self.parameters else True
        require(self.next_op is None and top_level, "it must be the last op of the program")
        for parameter, value in zip(self.parameters, self.sent, strict=True):
            alike = layout_of(parameter.result) == layout_of(value)
            require(alike, f"the new value of {parameter.tensor.data!r} must have its layout")


OPS = (
    InputOp,
    OutputOp,
    HostLoadOp,
    HostStoreOp,
    RemoteBufferOp,
    RemoteLoadOp,
    RemoteStoreOp,
    RemoteCodeLoadOp,
    SendOp,
    ReceiveOp,
    SeedOp,
    ParameterOp,
    AssignOp,
)
