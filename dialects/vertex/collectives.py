"""Transfers between replicas. Each means what the `ipu` op of its name does."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, var_operand_def, var_result_def

from ..base import require
from ..module import replicas_of, slices_of
from ..replicas import SLICES, Collective
from .attributes import VariableType, layout_of
from .transfers import TransferOp


class CollectiveOp(Collective, TransferOp):
    """A transfer that combines each of its variables over the members of a group of replicas."""

    inputs = var_operand_def(VariableType)
    outputs = var_result_def(VariableType)

    def check(self) -> None:
        super().check()
        specs = self.result_specs([layout_of(x).spec for x in self.inputs])
        is_typed = [layout_of(y).spec for y in self.outputs] == specs
        require(is_typed, f"the result must be a {' and a '.join(map(str, specs))}")
        own, recorded = self.replicas.data, replicas_of(self)
        require(own == recorded, f"it is for {own} replicas, but the program has {recorded}")
        own, recorded = self.member_count, slices_of(self)
        is_right = self.group.data != SLICES or own == recorded
        require(is_right, f"it is for {own} slices, but the program has {recorded}")


@irdl_op_definition
class ReplicatedAllReduceOp(CollectiveOp):
    """`ipu.replicated_all_reduce`, on a variable."""

    name = "vertex.replicated_all_reduce"


@irdl_op_definition
class ReplicatedReduceScatterOp(CollectiveOp):
    """`ipu.replicated_reduce_scatter`, on a variable."""

    name = "vertex.replicated_reduce_scatter"
    SCATTERS: ClassVar[bool] = True


@irdl_op_definition
class ReplicatedAllGatherOp(CollectiveOp):
    """`ipu.replicated_all_gather`, on a variable."""

    name = "vertex.replicated_all_gather"
    GATHERS: ClassVar[bool] = True


OPS = (ReplicatedAllReduceOp, ReplicatedReduceScatterOp, ReplicatedAllGatherOp)
