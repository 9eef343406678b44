"""Control flow on the device. All tiles take the same path."""

from collections.abc import Sequence

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect

from ...target.dtypes import BOOL, INT32, INT64
from ..attributes import Flag, Int, Ints
from ..base import require, yielded
from ..effects import CalleeEffects
from ..traits import IsolatedFunction
from .attributes import VariableType, layout_of
from .ops import PureUntilAllocated, VertexOp, require_complete


def _require_equal_layouts(what: str, *sides: Sequence[SSAValue], partials: bool = False) -> None:
    layouts = [[layout_of(value) for value in side] for side in sides]
    require(all(side == layouts[0] for side in layouts), f"{what} must have equal layouts")
    for layout in () if partials else layouts[0]:
        require_complete(layout)


def _require_condition(values: Sequence[SSAValue]) -> None:
    require(
        values and layout_of(values[0]).spec == ((), BOOL), "the condition must be an i1 scalar"
    )


@irdl_op_definition
class YieldOp(VertexOp):
    """Ends a region. Each value is copied to its place, unless it already lies there."""

    name = "vertex.yield"
    values = var_operand_def(VariableType)
    traits = traits_def(IsTerminator(), Pure())

    @property
    def spans_ipus(self) -> bool:
        return isinstance(around := self.parent_op(), VertexOp) and around.spans_ipus


@irdl_op_definition
class LoopOp(VertexOp):
    """Runs its body at most `count` times, and if `conditional`, while its first value is true.

    The body takes the i32 iteration, then the carried values. A carried value and its result are
    one variable, into which the initial value is copied.
    """

    name = "vertex.loop"
    initial = var_operand_def(VariableType)
    final = var_result_def(VariableType)
    count = opt_prop_def(Int)
    conditional = prop_def(Flag, default_value=Flag(False))
    limited = opt_prop_def(Flag)
    """Makes its first value an i64 scalar, read once on entry, that bounds the iterations."""
    period = opt_prop_def(Int)
    """Says that the body runs in only one of so many runs, which the estimate of cycles heeds."""
    micro_batches = opt_prop_def(Int)
    """Makes it a pipeline for so many micro-batches, whose IPUs work at once in each iteration."""
    stage = opt_prop_def(Int)
    """Makes it a stage of the pipeline around it, which first has work in this iteration."""
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect(), PureUntilAllocated())

    @property
    def variables(self) -> Sequence[SSAValue]:
        return (*self.results, *self.body.block.args[:1])

    @property
    def iteration(self) -> SSAValue:
        """The body's argument that counts the iterations."""
        return self.body.block.args[0]

    @property
    def carried(self) -> Sequence[SSAValue]:
        """The body's arguments that are passed from each iteration to the next."""
        return self.body.block.args[1:]

    @property
    def iterations(self) -> range:
        """The numbers of all the iterations that may run, if no condition ends the loop early."""
        return range(self.count.data if self.count else 2**31)

    @property
    def is_limited(self) -> bool:
        """Whether its first initial value bounds the iterations."""
        return self.limited is not None and self.limited.data

    @property
    def spans_ipus(self) -> bool:
        return self.micro_batches is not None

    def runs(self, times: int) -> int:
        """Returns how often the body is taken to run, if the loop is reached so many `times`."""
        around = self.parent_op()
        if self.stage and isinstance(around, LoopOp) and around.micro_batches and around.count:
            return times // around.count.data * around.micro_batches.data
        return times * (self.count.data if self.count else 1)

    def check(self) -> None:
        require(not self.period or self.period.data > 0, "the period must be positive")
        if self.micro_batches:
            turns = self.count.data if self.count else 0
            stages = [op.stage.data for op in self.body.ops if isinstance(op, LoopOp) and op.stage]
            spare = turns - self.micro_batches.data
            fits = self.micro_batches.data > 0 and all(0 <= s <= spare for s in (0, *stages))
            require(fits, "a pipeline needs a turn for each micro-batch in each stage")
        ends = self.count or self.conditional.data or self.is_limited
        require(ends, "a loop needs a count or a condition")
        require(not self.count or self.count.data >= 0, "the count cannot be negative")
        counts = self.body.block.args and layout_of(self.iteration).spec == ((), INT32)
        require(counts, "the body's first argument must be an i32 scalar")
        sides = self.operands, self.carried, yielded(self.body, YieldOp), self.results
        what = "initial values, arguments, yielded values and results"
        _require_equal_layouts(what, *sides, partials=True)
        if self.conditional.data:
            _require_condition(self.operands)
        if self.is_limited:
            is_count = self.operands and layout_of(self.operands[0]).spec == ((), INT64)
            require(is_count, "the limit must be an i64 scalar")


@irdl_op_definition
class IfOp(VertexOp):
    """Runs `then` if the scalar `condition` holds, else `otherwise`, and gives what it yields."""

    name = "vertex.if"
    condition = operand_def(VariableType)
    outputs = var_result_def(VariableType)
    odds = opt_prop_def(Ints)
    """Says how often `then` and `otherwise` run, as [3, 1], which the estimate of cycles heeds."""
    then = region_def("single_block")
    otherwise = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect(), PureUntilAllocated())

    def check(self) -> None:
        _require_condition(self.operands)
        if self.odds is not None:
            valid = len(odds := self.odds.data) == 2 and min(odds) >= 0 and any(odds)
            require(valid, "the odds must be two counts, not both 0")
        branches = (yielded(region, YieldOp) for region in self.regions)
        _require_equal_layouts("yielded values and results", self.results, *branches)
        require(
            not (self.then.block.args or self.otherwise.block.args), "a branch has no arguments"
        )


@irdl_op_definition
class FunctionOp(VertexOp):
    """Defines a function over fixed variables. A call copies arguments in and results out."""

    name = "vertex.function"
    function = result_def(FunctionType)
    body = region_def("single_block")
    traits = traits_def(IsolatedFunction("variable"), PureUntilAllocated())

    @property
    def variables(self) -> Sequence[SSAValue]:
        return self.body.block.args

    def check(self) -> None:
        yielded(self.body, YieldOp)


def callee_of(function: SSAValue) -> FunctionOp:
    """Returns the `vertex.function` that defines a value. Raises VerifyException if none does."""
    require(isinstance(function.owner, FunctionOp), "the first operand must be a vertex.function")
    assert isinstance(function.owner, FunctionOp)
    return function.owner


@irdl_op_definition
class CallOp(VertexOp):
    """Runs a `vertex.function` on these arguments."""

    name = "vertex.call"
    function = operand_def(FunctionType)
    arguments = var_operand_def(VariableType)
    outputs = var_result_def(VariableType)
    traits = traits_def(CalleeEffects(), PureUntilAllocated())

    @property
    def callee(self) -> FunctionOp:
        return callee_of(self.function)

    def check(self) -> None:
        body = self.callee.body
        _require_equal_layouts(
            "the arguments and the function's own", self.arguments, body.block.args
        )
        _require_equal_layouts(
            "the results and what the function yields", self.results, yielded(body, YieldOp)
        )


OPS = (YieldOp, LoopOp, IfOp, FunctionOp, CallOp)
