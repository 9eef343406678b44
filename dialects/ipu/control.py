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


@irdl_op_definition
class LoopOp(IpuOp):
    """Runs its body at most `count` times. The body takes the i32 iteration and the carried values.

    If `conditional`, the first carried value is an i1 scalar, and the loop ends once it is false.
    """

    name = "ipu.loop"
    initial = var_operand_def()
    final = var_result_def()
    count = opt_prop_def(Int)
    conditional = prop_def(Flag, default_value=Flag(False))
    period = opt_prop_def(Int)
    """Says that the body runs in only one of so many runs, which the estimate of cycles heeds."""
    micro_batches = opt_prop_def(Int)
    """Makes it a pipeline for so many micro-batches, whose IPUs work at once in each iteration."""
    stage = opt_prop_def(Int)
    """Makes it a stage of the pipeline around it, which first has work in this iteration."""
    ipus = opt_prop_def(Ints)
    """The IPU of each carried value, if they are not all on the loop's own."""
    body = region_def("single_block")
    traits = traits_def(Iterates(), RecursiveMemoryEffect())

    def infer(self) -> list[Spec]:
        specs, yields = _specs(self.operands), yielded(self.body, YieldOp)
        require(self.count or self.conditional.data, "a loop needs a count or a condition")
        require(not self.count or 0 <= self.count.data < 2**31, "the count must be from 0 to 2^31")
        if self.conditional.data:
            _require_specs("the condition", self.operands[:1], [Spec((), BOOL)])
        _require_specs("the body's arguments", self.body.block.args, [Spec((), INT32), *specs])
        require(not self.ipus or len(self.ipus.data) == len(specs), "each value needs one IPU")
        _require_specs("what the body yields", yields, specs)
        return specs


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


__all__ = ["CallOp", "FunctionOp", "IfOp", "LoopOp", "YieldOp"]
