"""The declaration of remote buffers and the checks on their use, for `ipu` and `vertex` alike."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary, WeakValueDictionary

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.irdl import opt_prop_def, prop_def

from ..target.dtypes import kind
from .attributes import DTypeAttr, Int, Ints, Text
from .base import BaseOp, require
from .dense import Dense
from .entries import program_of
from .ports import ports_with
from .replicas import held_spec
from .types import Spec


class RemoteBuffer(BaseOp):
    """Declares `slots` tensors off the chip, which last from run to run: zeros, or `value`."""

    buffer = prop_def(Text)
    slots = prop_def(Int)
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr)
    value = opt_prop_def(Dense)
    shards = opt_prop_def(Int)
    """With it, each of so many replicas holds only its shard of the flattened slot."""

    @property
    def item(self) -> Spec:
        """The shape and dtype of one slot."""
        return Spec(self.shape.data, self.dtype.data)

    def check_declaration(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp | None), "it must stand at the top level")
        require(self.slots.data >= 1, "a remote buffer needs at least one slot")
        whole = Spec((self.slots.data, *self.item.shape), self.item.dtype)
        if self.shards is not None:
            held = self.value and held_spec(self, self.value.data.spec, self.shards)
            is_state = self.buffer.data in ports_with(self.parent_op() or self, "optimizer_state")
            require(is_state and held == self.item, "only the optimizer's state can be sharded")
        else:
            given = self.value.data.spec if self.value else whole
            require(given == whole, f"its value must be a {whole}")


_DECLARED: WeakKeyDictionary[ModuleOp, Mapping[str, RemoteBuffer]] = WeakKeyDictionary()
"""A cache of each module's buffers by name. The module may change, so each hit is checked."""


def _declaration(module: ModuleOp, buffer: str) -> RemoteBuffer | None:
    known = _DECLARED.get(module, {}).get(buffer)
    if known is not None and known.parent_op() is module and known.buffer.data == buffer:
        return known
    buffers = {op.buffer.data: op for op in module.ops if isinstance(op, RemoteBuffer)}
    _DECLARED[module] = WeakValueDictionary(buffers)
    return buffers.get(buffer)


def check_load(op: Operation, buffer: str, loaded: Spec, offset: Spec | None) -> None:
    """Verifies a load as `check_access` does, but allows a vector of offsets.

    The slots of those offsets are then stacked along a first axis.
    """
    if offset is not None and len(offset.shape) == 1:
        require(kind(offset.dtype) in "iu", f"the offsets must be integers, not {offset}")
        require(loaded.shape[:1] == offset.shape, f"{offset} offsets cannot load a {loaded}")
        loaded, offset = Spec(loaded.shape[1:], loaded.dtype), None
    check_access(op, buffer, loaded, offset)


def check_access(op: Operation, buffer: str, item: Spec, offset: Spec | None) -> None:
    """Verifies the offset of a load or store, and that `buffer` is declared with slots of `item`.

    The declaration is not checked for an op that is not yet in a module.
    """
    if offset is not None:
        scalar = offset.shape == () and kind(offset.dtype) in "iu"
        require(scalar, f"the offset must be an integer scalar, not {offset}")
    if (module := program_of(op)) is not None:
        declared = _declaration(module, buffer)
        held = None if declared is None else declared.item
        require(held is not None, f"no remote buffer {buffer!r} is declared")
        require(held == item, f"the remote buffer {buffer!r} holds {held}, not {item}")
