"""Lowers all that is left of the graph level to vertices and exchanges."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import ipu
from ..passes.rewriting import apply_rules, erase_dead_ops
from .emitter import Emitter
from .pending import Pending
from .vertex_rules.reduction import split_long_rows


@dataclass(frozen=True)
class IpuToVertex(ModulePass):
    """It needs `ipu-lower-convs` first. `memory_share` bounds the temporaries of one op."""

    name = "ipu-to-vertex"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {ipu.RowOp: [split_long_rows]})
        emit = Emitter(op, self.memory_share)
        emit.lower_block(op.body.block)
        # An input that nothing reads is still part of the program's interface.
        for unread in (inner for inner in emit.lowered if isinstance(inner, ipu.InputOp)):
            emit.location = unread.location
            emit.resolve(Pending.of(unread.result).parts[0])
        for lowered in reversed(emit.lowered):
            lowered.detach()
            lowered.erase(safe_erase=False)
        erase_dead_ops(op)
