"""The ops that order the work of the tiles, and time it."""

import numpy as np
from xdsl.irdl import irdl_op_definition, result_def, var_operand_def, var_result_def

from ..base import require
from .attributes import VariableType, layout_of
from .ops import VertexOp, require_complete


@irdl_op_definition
class BarrierOp(VertexOp):
    """A point that no work moves or overlaps across. It costs no cycles.

    Its results, if it has any, are other names for its operands. Allocation resolves them.
    """

    name = "vertex.barrier"
    inputs = var_operand_def(VariableType)
    outputs = var_result_def(VariableType)

    def check(self) -> None:
        if self.results:
            require(self.result_types == self.operand_types, "each result must be like its operand")
            require(self.addresses is None, "the results are aliases, and have no addresses")


@irdl_op_definition
class CycleCountOp(VertexOp):
    """The estimated cycles of the run up to and including this op, as two words, low one first."""

    name = "vertex.cycle_count"
    result = result_def(VariableType)

    def check(self) -> None:
        layout = layout_of(self.result)
        counter = layout.spec == ((layout.tile_count, 2), np.uint32)
        require(counter, f"the counter is two uint32 words on each tile, not a {layout.spec}")
        require_complete(layout)


OPS = (BarrierOp, CycleCountOp)
