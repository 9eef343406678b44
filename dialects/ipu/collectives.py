"""Ops between replicas. All replicas must reach them together, so they keep their order."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, var_operand_def, var_result_def

from ..replicas import Collective
from ..types import Spec, spec_of
from .base import IpuOp


class CollectiveOp(Collective, IpuOp):
    """An op that combines each of its operands over the members of a group of replicas."""

    inputs = var_operand_def()
    outputs = var_result_def()

    def infer(self) -> list[Spec]:
        return self.result_specs(list(map(spec_of, self.inputs)))


@irdl_op_definition
class ReplicatedAllReduceOp(CollectiveOp):
    """Reduces a tensor over a group of replicas, and gives each member the result."""

    name = "ipu.replicated_all_reduce"


@irdl_op_definition
class ReplicatedReduceScatterOp(CollectiveOp):
    """Reduces a tensor over a group of replicas, and gives member i chunk i of the result.

    The result is flattened, and padded with zeros so that the chunks are equal.
    """

    name = "ipu.replicated_reduce_scatter"
    SCATTERS: ClassVar[bool] = True


@irdl_op_definition
class ReplicatedAllGatherOp(CollectiveOp):
    """Gives each member of a group of replicas the flattened tensors of all, joined in order."""

    name = "ipu.replicated_all_gather"
    GATHERS: ClassVar[bool] = True


__all__ = [
    "CollectiveOp",
    "ReplicatedAllGatherOp",
    "ReplicatedAllReduceOp",
    "ReplicatedReduceScatterOp",
]
