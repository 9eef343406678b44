"""The `ipu-inplace` pass."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.inplace import InplacePlan, plan_inplace
from ...dialects.attributes import Int
from ...dialects.ipu import ElementwiseOp
from ...dialects.overwrites import blocks_of
from ..explaining import explain
from .schedule import reorder


@dataclass(frozen=True)
class IpuInplace(ModulePass):
    """Lets each elementwise op overwrite an operand that nothing needs afterwards.

    An `inplace` that is already set is preferred. With `inplace=false`, the pass removes them all.

        %h = ipu.matmul %x, %w        %h = ipu.matmul %x, %w
        %a = ipu.exp %h          ->   %a = ipu.exp %h                    // %h is read again
        %y = ipu.add %a, %h           %y = ipu.add %a, %h {inplace = 0}
    """

    name = "ipu-inplace"
    sets_inplace: ClassVar[bool] = True

    inplace: bool = True
    explain_inplace: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.inplace:
            for inner in op.walk():
                if isinstance(inner, ElementwiseOp):
                    inner.set(inplace=None)
            return
        for block in blocks_of(op):
            plan = plan_inplace(block)
            reorder(block, plan.order)
            for candidate in plan.blockers:
                number = plan.chosen.get(candidate)
                candidate.set(inplace=None if number is None else Int(number))
                if self.explain_inplace:
                    explain(candidate, _verdict(plan, candidate))


def _verdict(plan: InplacePlan, op: ElementwiseOp) -> str:
    chosen = plan.chosen.get(op)
    reasons = [f"operand {n} {why.value}" for n, why in enumerate(plan.blockers[op]) if why]
    return "; ".join(["refused" if chosen is None else f"overwrites operand {chosen}", *reasons])
