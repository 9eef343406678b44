"""Vertex rules for the collectives, which pass tensors between replicas."""

import math

import numpy as np
from xdsl.ir import Operation

from ...dialects import ipu
from ...dialects.module import node_of, replicas_of
from ...dialects.types import spec_of
from ...dialects.vertex import VariableType, collectives
from ...errors import InvalidInputError
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor

_LOWERED: dict[type[Operation], type[collectives.CollectiveOp]] = {
    ipu.ReplicatedAllReduceOp: collectives.ReplicatedAllReduceOp,
    ipu.ReplicatedReduceScatterOp: collectives.ReplicatedReduceScatterOp,
    ipu.ReplicatedAllGatherOp: collectives.ReplicatedAllGatherOp,
}


@lowers(*_LOWERED)
def lower_collective(emit: Emitter, op: ipu.CollectiveOp) -> LazyTensor:
    if (own := op.replicas.data) != replicas_of(op):
        raise InvalidInputError(
            f"{node_of(op)} needs replicas={own} (--replicas), not {replicas_of(op)}"
        )
    spec = spec_of(op.result)
    if not math.prod(spec.shape):
        return LazyTensor(spec, fill=np.zeros((), spec.dtype))
    if isinstance(op, ipu.ReplicatedAllReduceOp):  # elementwise, so any order will do
        variable, views = emit.materialise(emit[op.input])
        type = variable.type
    else:
        variable, views = emit.place(emit[op.input], emit.spread(spec_of(op.input))), ()
        type = VariableType(emit.spread(spec))
    new = emit.insert(_LOWERED[op.__class__].make([variable], [type], **op.settings()))
    return emit.view(LazyTensor.of(new.result), *views)
