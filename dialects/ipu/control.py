"""Control flow on the device. Each body is compiled once, however often it runs."""

from collections.abc import Sequence
from typing import Any, Self

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Region, SSAValue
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

from ...target.dtypes import BOOL, INT32
from ..attributes import Flag, Int, Ints
from ..base import require, yielded
from ..effects import CalleeEffects
from ..traits import IsolatedFunction, Iterates
from ..types import Spec, spec_of
from .base import IpuOp


def _specs(values: Sequence[SSAValue]) -> list[Spec]:
    return [spec_of(value) for value in values]


def _require_specs(what: str, found: Sequence[SSAValue], expected: Sequence[Spec]) -> None:
    if _specs(found) != list(expected):
        wanted, given = (", ".join(map(str, specs)) for specs in (expected, _specs(found)))
        require(False, f"{what} must be ({wanted}), not ({given})")


@irdl_op_definition
class YieldOp(IpuOp):
    """Ends the body of a loop, branch or function, with its results."""

    name = "ipu.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())

    def infer(self) -> list[Spec]:
        return []


class CarryingOp(IpuOp):
    """An op whose body takes the carried values and yields their next ones, in the same memory.

    They start as `initial`, and the results are what they are at the end.
    """

    initial = var_operand_def()
    final = var_result_def()
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def carried_specs(self, *leading: Spec) -> list[Spec]:
        """Returns the types of the carried values, which the body must take after `leading`."""
        specs, yields = _specs(self.initial), yielded(self.body, YieldOp)
        _require_specs("the body's arguments", self.body.block.args, [*leading, *specs])
        _require_specs("what the body yields", yields, specs)
        return specs


@irdl_op_definition
class LoopOp(CarryingOp):
    """Runs its body at most `count` times. The body takes the i32 iteration and the carried values.

    If `conditional`, the first carried value is an i1 scalar, and the loop ends once it is false.
    """

    name = "ipu.loop"
    count = opt_prop_def(Int)
    conditional = prop_def(Flag, default_value=Flag(False))
    traits = traits_def(Iterates())

    def infer(self) -> list[Spec]:
        require(self.count or self.conditional.data, "a loop needs a count or a condition")
        require(not self.count or 0 <= self.count.data < 2**31, "the count must be from 0 to 2^31")
        if self.conditional.data:
            _require_specs("the condition", self.operands[:1], [Spec((), BOOL)])
        return self.carried_specs(Spec((), INT32))


@irdl_op_definition
class PipelineOp(CarryingOp):
    """Runs its body for `turns` turns, in each of which the IPUs work at once, on `ipu.stage` ops.

    The body takes the i32 turn and the carried values. `ipus` has the IPU of each carried value.
    """

    name = "ipu.pipeline"
    turns = prop_def(Int)
    micro_batches = prop_def(Int)
    ipus = prop_def(Ints)
    traits = traits_def(Iterates())

    def infer(self) -> list[Spec]:
        fits = 0 < self.micro_batches.data <= self.turns.data < 2**31
        require(fits, "a pipeline needs a micro-batch, a turn for each, and fewer than 2^31 turns")
        require(len(self.ipus.data) == len(self.initial), "each value needs one IPU")
        return self.carried_specs(Spec((), INT32))


class GuardedOp(CarryingOp):
    """An op that runs its body once if the scalar `condition` holds, and else changes nothing.

    A branch would need memory for the old values and for the new ones.
    """

    condition = operand_def()

    def infer(self) -> list[Spec]:
        _require_specs("the condition", [self.condition], [Spec((), BOOL)])
        return self.carried_specs()


@irdl_op_definition
class StageOp(GuardedOp):
    """Updates the carried values by one stage of a pipeline, if `condition` says that it has work.

    It has work in one turn for each micro-batch, from the turn `number` on.
    """

    name = "ipu.stage"
    number = prop_def(Int)

    def verify_(self) -> None:
        super().verify_()
        around = self.parent_op()
        require(isinstance(around, PipelineOp), "a stage must lie directly in an ipu.pipeline")
        assert isinstance(around, PipelineOp)
        last = around.turns.data - around.micro_batches.data
        require(0 <= self.number.data <= last, f"the pipeline has turns for stages 0 to {last}")


@irdl_op_definition
class PeriodicOp(GuardedOp):
    """Updates the carried values by its body if `condition` holds, as in one of `period` runs.

    The optimizer's step has this form under accumulation. Only the cycle estimate reads `period`.
    """

    name = "ipu.periodic"
    period = prop_def(Int)

    def infer(self) -> list[Spec]:
        require(self.period.data > 0, "the period must be positive")
        return super().infer()


@irdl_op_definition
class IfOp(IpuOp):
    """Runs `then` if the scalar `condition` holds, else `otherwise`, and gives what it yields."""

    name = "ipu.if"
    condition = operand_def()
    outputs = var_result_def()
    odds = opt_prop_def(Ints)
    """Says how often `then` and `otherwise` run, as [3, 1], which the estimate of cycles heeds."""
    then = region_def("single_block")
    otherwise = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def infer(self) -> list[Spec]:
        _require_specs("the condition", [self.condition], [Spec((), BOOL)])
        specs = _specs(yielded(self.then, YieldOp))
        _require_specs("what the second branch yields", yielded(self.otherwise, YieldOp), specs)
        require(
            not (self.then.block.args or self.otherwise.block.args), "a branch has no arguments"
        )
        return specs


@irdl_op_definition
class FunctionOp(IpuOp):
    """Defines a function for `ipu.call`. It may capture only constants and other functions."""

    name = "ipu.function"
    function = result_def(FunctionType)
    body = region_def("single_block")
    traits = traits_def(IsolatedFunction("tensor"), Pure())

    @classmethod
    def of(
        cls, *operands: SSAValue | None, regions: Sequence[Region] = (), **properties: Any
    ) -> Self:
        return cls.make(operands, [_function_type(regions[0])], regions, **properties)

    def infer(self) -> list[Spec]:
        return []  # the result is a function, not a tensor

    def verify_(self) -> None:
        expected = _function_type(self.body)
        require(self.function.type == expected, f"the result should be {expected}")


def _function_type(body: Region) -> FunctionType:
    results = [value.type for value in yielded(body, YieldOp)]
    return FunctionType.from_lists(body.block.arg_types, results)


@irdl_op_definition
class CallOp(IpuOp):
    """Runs an `ipu.function` on these arguments."""

    name = "ipu.call"
    function = operand_def(FunctionType)
    arguments = var_operand_def()
    outputs = var_result_def()
    traits = traits_def(CalleeEffects())

    @property
    def callee(self) -> FunctionOp:
        callee = self.function.owner
        require(isinstance(callee, FunctionOp), "the first operand must be an ipu.function")
        assert isinstance(callee, FunctionOp)
        return callee

    def infer(self) -> list[Spec]:
        body = self.callee.body
        _require_specs("the arguments", self.arguments, _specs(body.block.args))
        return _specs(yielded(body, YieldOp))


__all__ = [
    "CallOp",
    "CarryingOp",
    "FunctionOp",
    "GuardedOp",
    "IfOp",
    "LoopOp",
    "PeriodicOp",
    "PipelineOp",
    "StageOp",
    "YieldOp",
]
