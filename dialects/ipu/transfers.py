"""Streams to and from the host, and remote buffers. These ops keep their order."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.ir import Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import MemoryReadEffect

from ..attributes import DTypeAttr, Ints, Text
from ..base import require
from ..host import ValueType, held_types
from ..remote import RemoteBuffer, check_access, check_load
from ..traits import InputStream, Stores
from ..types import Spec, spec_of
from .base import IpuOp
from .control import FunctionOp


@irdl_op_definition
class HostLoadOp(IpuOp):
    """The next item of a stream. A run is given all the items, along a first axis."""

    name = "ipu.host_load"
    result = result_def()
    stream = prop_def(Text)
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr)
    traits = traits_def(InputStream())

    def infer(self) -> list[Spec]:
        require(min(self.shape.data, default=0) >= 0, "an extent cannot be negative")
        return [Spec(self.shape.data, self.dtype.data)]


@irdl_op_definition
class HostStoreOp(IpuOp):
    """Adds an item to a stream. A run returns all the items, along a first axis."""

    name = "ipu.host_store"
    value = operand_def()
    stream = prop_def(Text)
    traits = traits_def(Stores())

    def infer(self) -> list[Spec]:
        spec_of(self.value)
        return []


@irdl_op_definition
class RemoteBufferOp(RemoteBuffer, IpuOp):
    """Declares `slots` tensors off the chip, which last from run to run."""

    name = "ipu.remote_buffer"

    def infer(self) -> list[Spec]:
        self.check_declaration()
        return []


@irdl_op_definition
class RemoteLoadOp(IpuOp):
    """Loads slot `offset` of a remote buffer, or its first slot. `shape` is that of one slot.

    A vector of offsets stacks their slots as a gather does: a negative one counts from the end.
    """

    name = "ipu.remote_load"
    offset = opt_operand_def()
    result = result_def()
    buffer = prop_def(Text)
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr)
    traits = traits_def(MemoryReadEffect())

    def infer(self) -> list[Spec]:
        offset = self.offset and spec_of(self.offset)
        loaded = Spec((*(offset.shape if offset else ()), *self.shape.data), self.dtype.data)
        check_load(self, self.buffer.data, loaded, offset)
        return [loaded]


@irdl_op_definition
class RemoteStoreOp(IpuOp):
    """Writes a tensor to slot `offset` of a remote buffer, or to its first."""

    name = "ipu.remote_store"
    value = operand_def()
    offset = opt_operand_def()
    buffer = prop_def(Text)
    traits = traits_def(Stores())

    def infer(self) -> list[Spec]:
        offset = self.offset and spec_of(self.offset)
        check_access(self, self.buffer.data, spec_of(self.value), offset)
        return []


@irdl_op_definition
class RemoteCodeLoadOp(IpuOp):
    """Brings a function's code on to the chip. It changes no value."""

    name = "ipu.remote_code_load"
    function = operand_def()

    def infer(self) -> list[Spec]:
        require(isinstance(self.function.owner, FunctionOp), "the operand must be an ipu.function")
        return []


@irdl_op_definition
class SendOp(IpuOp):
    """Copies tensors to the host, in one transfer."""

    name = "ipu.send"
    values = var_operand_def()
    copies = var_result_def(ValueType)

    @classmethod
    def of(
        cls, *operands: SSAValue | None, regions: Sequence[Region] = (), **properties: Any
    ) -> Self:
        return cls.make(operands, [ValueType(x.type) for x in operands if x is not None])

    def infer(self) -> list[Spec]:
        return []  # the results are host values, not tensors

    def verify_(self) -> None:
        sent, held = map(spec_of, self.operands), map(spec_of, held_types(self.results))
        require(list(sent) == list(held), "each result must hold the type of its operand")


@irdl_op_definition
class ReceiveOp(IpuOp):
    """Copies host values to new tensors, in one transfer."""

    name = "ipu.receive"
    values = var_operand_def(ValueType)
    copies = var_result_def()

    def infer(self) -> list[Spec]:
        return [spec_of(type) for type in held_types(self.operands)]


__all__ = [
    "HostLoadOp",
    "HostStoreOp",
    "ReceiveOp",
    "RemoteBufferOp",
    "RemoteCodeLoadOp",
    "RemoteLoadOp",
    "RemoteStoreOp",
    "SendOp",
]
