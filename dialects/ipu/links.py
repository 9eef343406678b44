"""Ops between the IPUs of one replica."""

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from ...target.dtypes import kind
from ..attributes import Flag, Int, Ints
from ..base import require
from ..types import Spec, spec_of
from .base import IpuOp, PureOp


@irdl_op_definition
class IpuCopyOp(PureOp):
    """Copies a tensor from IPU `source` to IPU `destination`. No other op crosses IPUs."""

    name = "ipu.ipu_copy"
    input = operand_def()
    source = prop_def(Int)
    destination = prop_def(Int)

    def infer(self) -> list[Spec]:
        source, destination = self.source.data, self.destination.data
        require(min(source, destination) >= 0, "an IPU's number cannot be negative")
        require(source != destination, f"the source and the destination are both IPU {source}")
        return [spec_of(self.input)]


@irdl_op_definition
class AllReduceOp(IpuOp):
    """Sums one tensor from each of `ipus`, and gives each of those IPUs the sum.

    With `identical_inputs`, the operands are already that sum. `identical_gradients` says the same
    of the backward pass.
    """

    name = "ipu.all_reduce"
    inputs = var_operand_def()
    outputs = var_result_def()
    ipus = prop_def(Ints)
    identical_inputs = prop_def(Flag, default_value=Flag(False))
    identical_gradients = prop_def(Flag, default_value=Flag(False))
    traits = traits_def(Pure())

    def infer(self) -> list[Spec]:
        specs, ipus = [spec_of(operand) for operand in self.operands], self.ipus.data
        distinct = len(set(ipus)) == len(ipus) == len(specs) > 0 and min(ipus) >= 0
        require(distinct, "each operand needs an IPU of its own")
        require(
            len(set(specs)) == 1 and kind(specs[0].dtype) != "b", "expected numbers of one type"
        )
        return specs


__all__ = ["AllReduceOp", "IpuCopyOp"]
