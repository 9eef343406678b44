"""Orders each block for a low peak of memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from ...analysis.schedule import plan_schedule
from ...dialects.overwrites import blocks_of


@dataclass(frozen=True)
class IpuSchedule(ModulePass):
    """Effects keep their order. A block stays as it is unless another order has a lower peak."""

    name = "ipu-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            reorder(block, plan_schedule(block))


def reorder(block: Block, order: Sequence[Operation]) -> None:
    if list(block.ops) != list(order):
        for op in order:
            block.add_op(block.detach_op(op))
