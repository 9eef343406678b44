"""Vertex rules for the collectives, which pass tensors between replicas."""

import math

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import ipu
from ...dialects.module import node_of, replicas_of
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import Layout, VariableType, collectives
from ...errors import InvalidInputError
from ...passes.ipu.support.collective_names import collective_node
from ..emitter import Emitter, StoredTensor, lowers
from ..tiling.lazy_tensor import LazyTensor

_LOWERED: dict[type[Operation], type[collectives.CollectiveOp]] = {
    ipu.ReplicatedAllReduceOp: collectives.ReplicatedAllReduceOp,
    ipu.ReplicatedReduceScatterOp: collectives.ReplicatedReduceScatterOp,
    ipu.ReplicatedAllGatherOp: collectives.ReplicatedAllGatherOp,
}


@lowers(*_LOWERED)
def lower_collective(emit: Emitter, op: ipu.CollectiveOp) -> list[LazyTensor]:
    if (own := op.replicas.data) != replicas_of(op):
        raise InvalidInputError(
            f"{node_of(op)} needs replicas={own} (--replicas), not {replicas_of(op)}"
        )
    if len(op.inputs) == 1:  # Several were named as they merged.
        emit.location = collective_node([op]).location()
    specs: dict[SSAValue, Spec] = {y: spec_of(y) for y in op.outputs}
    lowered = {y: LazyTensor(spec, fill=np.zeros((), spec.dtype)) for y, spec in specs.items()}
    sent: dict[SSAValue, StoredTensor] = {}
    layouts: list[Layout] = []
    for x, y in zip(op.inputs, op.outputs, strict=True):
        if not math.prod(specs[y].shape):
            continue
        if isinstance(op, ipu.ReplicatedAllReduceOp):  # elementwise, so any order will do
            sent[y] = emit.materialise(emit[x])
            layouts.append(sent[y].layout)
        else:
            sent[y] = StoredTensor(emit.place(emit[x], emit.spread(spec_of(x))), ())
            layouts.append(emit.spread(specs[y]))
    if sent:
        operands, types = [x.variable for x in sent.values()], list(map(VariableType, layouts))
        new = emit.insert(_LOWERED[op.__class__].make(operands, types, **op.settings()))
        for (y, stored), result in zip(sent.items(), new.outputs, strict=True):
            lowered[y] = emit.view(LazyTensor.of(result), *stored.views)
    return list(lowered.values())
