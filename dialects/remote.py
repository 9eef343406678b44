"""The rules of remote buffers, which the graph and the tile level share."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.irdl import opt_prop_def, prop_def

from ..target.dtypes import kind
from .attributes import DTypeAttr, Int, Ints, Text
from .base import BaseOp, require
from .dense import Dense
from .types import Spec


class RemoteBuffer(BaseOp):
    """Declares `slots` tensors off the chip, which last from run to run: zeros, or `value`."""

    buffer = prop_def(Text)
    slots = prop_def(Int)
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr)
    value = opt_prop_def(Dense)

    @property
    def item(self) -> Spec:
        return Spec(self.shape.data, self.dtype.data)

    def check_declaration(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp | None), "it must stand at the top level")
        require(self.slots.data >= 1, "a remote buffer needs at least one slot")
        whole = Spec((self.slots.data, *self.item.shape), self.item.dtype)
        require(not self.value or self.value.data.spec == whole, f"its value must be a {whole}")


def check_access(op: Operation, buffer: str, item: Spec, offset: Spec | None) -> None:
    """For a load or a store. One that is not in a module yet is taken on trust."""
    if offset is not None:
        scalar = offset.shape == () and kind(offset.dtype) in "iu"
        require(scalar, f"the offset must be an integer scalar, not {offset}")
    module = op.get_toplevel_object()
    if isinstance(module, ModuleOp):
        buffers = (each for each in module.ops if isinstance(each, RemoteBuffer))
        held = next((each.item for each in buffers if each.buffer.data == buffer), None)
        require(held is not None, f"no remote buffer {buffer!r} is declared")
        require(held == item, f"the remote buffer {buffer!r} holds {held}, not {item}")
