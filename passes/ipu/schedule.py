"""The `ipu-schedule` pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from ...analysis.schedule import plan_schedule
from ...dialects.overwrites import blocks_of
from ...dialects.training import RECOMPUTED_NODES


@dataclass(frozen=True)
class IpuSchedule(ModulePass):
    """Reorders the ops of each block to lower the peak of memory.

    Ops with effects keep their order. A block changes only if another order has a lower peak.
    The order that `ipu-recompute` planned for stays. Here `%a` is freed before `%b` is made:

        %a = ipu.exp %x             %a = ipu.exp %x
        %b = ipu.tanh %x       ->   %s = ipu.reduce %a
        %s = ipu.reduce %a          %b = ipu.tanh %x
        %t = ipu.reduce %b          %t = ipu.reduce %b
    """

    name = "ipu-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            if block.parent_op() is not op or RECOMPUTED_NODES not in op.attributes:
                reorder(block, plan_schedule(block))


def reorder(block: Block, order: Sequence[Operation]) -> None:
    """Puts the ops of `block` in `order`."""
    if list(block.ops) != list(order):
        for op in order:
            block.add_op(block.detach_op(op))
