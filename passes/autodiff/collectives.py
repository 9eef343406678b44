"""Gradients of the ops between replicas.

As in PopART, the result of an all-gather counts as one tensor of which each replica has a copy. So
each replica takes its own part of the gradient, and nothing is summed.
"""

from typing import Any

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...errors import UnsupportedError
from .tape import Gradients, gradient


def _group(op: ipu.CollectiveOp) -> dict[str, Any]:
    return {"group": op.group, "group_size": op.group_size, "replicas": op.replicas}


@gradient(ipu.ReplicatedAllGatherOp)
def all_gather_gradient(op: ipu.CollectiveOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    own = g.builder.op(ipu.ReplicatedReduceScatterOp, g, operator="local", **_group(op))
    return [own.reshape(*x.shape)]


@gradient(ipu.ReplicatedReduceScatterOp)
def reduce_scatter_gradient(op: ipu.CollectiveOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    if op.operator.data != "local":
        raise UnsupportedError(f"{op.name} has a gradient only with the operator local")
    return [g.builder.op(ipu.ReplicatedAllGatherOp, g, **_group(op))[: x.size].reshape(*x.shape)]
