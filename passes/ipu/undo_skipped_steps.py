"""The `ipu-undo-skipped-steps` pass."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import ipu_of
from ...dialects.ports import PortInfo, mark_ports, ports_with, record_generated
from ..optimizers import ACCUMULATED, OVERFLOWED, state_name
from .apply_optimizer import named_assigns


@dataclass(frozen=True)
class IpuUndoSkippedSteps(ModulePass):
    """Makes a step that overflows leave running statistics and state as they were before it.

    `ipu-apply-optimizer` marks what the forward pass assigns. This pass follows `ipu-pipeline`, as
    the overflow is known only after the last micro-batch. If gradients accumulate over several
    runs, each value from before the first is kept, as "Optimizer___before___" + its name.
    """

    name = "ipu-undo-skipped-steps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (undone := ports_with(op, "undone")):
            return
        mark_ports(op, "undone", undone, on=False)
        assigns = dict(named_assigns(op))
        copies: dict[tuple[SSAValue, int], SSAValue] = {}
        accumulates, added = ACCUMULATED in ports_with(op, "optimizer_state"), dict[str, PortInfo]()

        def is_zero(graph: GraphBuilder, value: SSAValue, here: int) -> Tensor:
            assert isinstance(value.owner, Operation)
            if (there := ipu_of(value.owner)) != here and (value, here) not in copies:
                copy = ipu.IpuCopyOp.of(value, source=there, destination=here)
                copies[value, here] = graph.insert(copy).results[0]
            return graph.tensor(copies.get((value, here), value)).equal(0)

        for name, assign in [item for item in assigns.items() if item[0] in undone]:
            graph = GraphBuilder(
                InsertPoint.at_end(op.body.block), assign.location, assign.attributes
            )
            before = parameter = graph.tensor(assign.parameter)
            if accumulates:
                zeros = np.broadcast_to(np.zeros((), parameter.dtype), parameter.shape)
                kept = graph.parameter(state_name("before", name), zeros)
                added[state_name("before", name)] = PortInfo("optimizer_state", of=name)
                is_first = is_zero(graph, assigns[ACCUMULATED].parameter, ipu_of(assign))
                graph.assign(kept, before := is_first.where(parameter, kept))
            is_finite = is_zero(graph, assigns[OVERFLOWED].value, ipu_of(assign))
            value = is_finite.where(graph.tensor(assign.value), before)
            Rewriter.erase_op(assign)
            graph.assign(parameter, value)
        record_generated(op, added)
