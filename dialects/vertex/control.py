"""Control flow on the device. All tiles take the same path."""

from collections.abc import Sequence

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator

from ...target.dtypes import INT32
from ..attributes import Int
from ..base import require
from .attributes import VariableType, layout_of
from .ops import VertexOp, require_complete


@irdl_op_definition
class YieldOp(VertexOp):
    """Ends a region. Each value is copied to its place, unless it already lies there."""

    name = "vertex.yield"
    values = var_operand_def(VariableType)
    traits = traits_def(IsTerminator())


@irdl_op_definition
class LoopOp(VertexOp):
    """Runs its body `count` times. The body takes the int32 iteration, then the carried values.

    A carried value and its result are one variable, into which the initial value is copied.
    """

    name = "vertex.loop"
    initial = var_operand_def(VariableType)
    final = var_result_def(VariableType)
    count = prop_def(Int)
    body = region_def("single_block")

    @property
    def variables(self) -> Sequence[SSAValue]:
        return (*self.results, *self.body.block.args[:1])

    @property
    def iteration(self) -> SSAValue:
        return self.body.block.args[0]

    @property
    def carried(self) -> Sequence[SSAValue]:
        return self.body.block.args[1:]

    @property
    def yielded(self) -> Sequence[SSAValue]:
        last = self.body.block.last_op
        require(isinstance(last, YieldOp), "the body must end with vertex.yield")
        assert last is not None
        return list(last.operands)

    def check(self) -> None:
        require(self.count.data >= 0, "the count cannot be negative")
        counts = self.body.block.args and layout_of(self.iteration).spec == ((), INT32)
        require(counts, "the body's first argument must be an i32 scalar")
        sides = (self.operands, self.carried, self.yielded, self.results)
        layouts = [[layout_of(value) for value in side] for side in sides]
        require(
            all(side == layouts[0] for side in layouts),
            "initial values, arguments, yielded values and results must have equal layouts",
        )
        for layout in layouts[0]:
            require_complete(layout)


OPS = (YieldOp, LoopOp)
