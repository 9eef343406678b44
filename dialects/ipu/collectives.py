"""Ops between replicas. All replicas must reach them together, so they keep their order."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, result_def

from ..replicas import Collective
from ..types import Spec, spec_of
from .base import IpuOp


class CollectiveOp(Collective, IpuOp):
    input = operand_def()
    result = result_def()

    def infer(self) -> list[Spec]:
        return [self.result_spec(spec_of(self.input))]


@irdl_op_definition
class ReplicatedAllReduceOp(CollectiveOp):
    """Each member gets the group's reduction."""

    name = "ipu.replicated_all_reduce"


@irdl_op_definition
class ReplicatedReduceScatterOp(CollectiveOp):
    """Member i gets chunk i of the flattened reduction, which zeros pad to equal chunks."""

    name = "ipu.replicated_reduce_scatter"
    SCATTERS: ClassVar[bool] = True


@irdl_op_definition
class ReplicatedAllGatherOp(CollectiveOp):
    """Each member gets the flattened tensors of all, joined in their order."""

    name = "ipu.replicated_all_gather"
    GATHERS: ClassVar[bool] = True


__all__ = [
    "CollectiveOp",
    "ReplicatedAllGatherOp",
    "ReplicatedAllReduceOp",
    "ReplicatedReduceScatterOp",
]
