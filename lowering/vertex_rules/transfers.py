"""Vertex rules for the ops that move data to and from the host and remote buffers."""

from dataclasses import replace

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import ipu, vertex
from ...dialects.ipu.state import writes_state_in_place
from ...dialects.module import io_tiles_of, ipu_of, set_ipu, target_of
from ...dialects.traits import InputPort
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import Layout, Piece, VariableType, layout_of
from ...dialects.views import Chain
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.splitting import spread

_INBOUND: dict[type[Operation], type[vertex.InboundOp]] = {
    ipu.InputOp: vertex.InputOp,
    ipu.ParameterOp: vertex.ParameterOp,
    ipu.HostLoadOp: vertex.HostLoadOp,
    ipu.RemoteLoadOp: vertex.RemoteLoadOp,
}
_OUTBOUND: dict[type[Operation], type[vertex.OutboundOp]] = {
    ipu.OutputOp: vertex.OutputOp,
    ipu.HostStoreOp: vertex.HostStoreOp,
    ipu.RemoteStoreOp: vertex.RemoteStoreOp,
}


def _port_layout(op: Operation, working: Layout) -> Layout:
    """Returns where the host meets a variable: for a stream on the I/O tiles, if there are any."""
    if isinstance(op, ipu.HostLoadOp | ipu.HostStoreOp) and (count := io_tiles_of(op)):
        return replace(spread(working.spec, count), tiles=target_of(op).tiles)
    return working


@lowers(*_INBOUND)
def lower_inbound(emit: Emitter, op: ipu.IpuOp) -> LazyTensor:
    offset = [emit.place(emit[x], emit.spread(spec_of(x))) for x in op.operands]
    properties = op.settings() | {"shape": spec_of(op.results[0]).shape, "dtype": None}

    def receive(layout: Layout, views: Chain) -> SSAValue:
        landing = VariableType(_port_layout(op, layout))
        new = _INBOUND[type(op)].make(offset, [landing], views=views, **properties)
        # An input or a parameter can wait for its first reader. The rest keep their order.
        can_wait = op.has_trait(InputPort) or isinstance(op, ipu.ParameterOp)
        with emit.at(emit.top_level if can_wait else InsertPoint.before(op)):
            emit.insert(new).location = op.location
            set_ipu(new, ipu_of(op))
            return emit.move(new.result, layout)

    return emit.defer(op.results[0], receive, always=True)


@lowers(*_OUTBOUND)
def lower_outbound(emit: Emitter, op: ipu.IpuOp) -> list[LazyTensor]:
    variable, views = emit.materialise(emit[op.operands[0]])
    variable = emit.move(variable, _port_layout(op, layout_of(variable)))
    offset = [emit.scalar(operand) for operand in op.operands[1:]]
    emit.insert(_OUTBOUND[type(op)].make([variable, *offset], views=views, **op.settings()))
    return []


@lowers(ipu.RemoteBufferOp)
def lower_remote_buffer(emit: Emitter, op: ipu.RemoteBufferOp) -> list[LazyTensor]:
    emit.insert(vertex.RemoteBufferOp.make(**op.settings()))
    return []


@lowers(ipu.RemoteCodeLoadOp)
def lower_remote_code_load(emit: Emitter, op: ipu.RemoteCodeLoadOp) -> list[LazyTensor]:
    emit.insert(vertex.RemoteCodeLoadOp.make([emit.functions[op.function][0]]))
    return []


@lowers(ipu.SendOp)
def lower_send(emit: Emitter, op: ipu.SendOp) -> list[LazyTensor]:
    sent = [emit.materialise(emit[operand]) for operand in op.operands]
    pieces = [Piece(each.views) for each in sent]
    new = vertex.SendOp.make([each.variable for each in sent], op.result_types, pieces=pieces)
    for old, copy in zip(op.results, emit.insert(new).results, strict=True):
        old.replace_all_uses_with(copy)
    return []


@lowers(ipu.ReceiveOp)
def lower_receive(emit: Emitter, op: ipu.ReceiveOp) -> list[LazyTensor]:
    types = [VariableType(emit.spread(spec_of(result))) for result in op.results]
    return list(
        map(LazyTensor.of, emit.insert(vertex.ReceiveOp.make(list(op.operands), types)).results)
    )


@lowers(ipu.SeedOp)
def lower_seed(emit: Emitter, op: ipu.SeedOp) -> LazyTensor:
    type = VariableType(emit.spread(Spec((), np.dtype(np.uint64))))
    return LazyTensor.of(emit.insert(vertex.SeedOp.make([], [type], **op.settings())).result)


@lowers(ipu.AssignOp)
def lower_assign(emit: Emitter, op: ipu.AssignOp) -> list[LazyTensor]:
    def assign() -> None:
        parameter = emit.stored(op.parameter)
        emit.assigned += parameter.variable, emit.place_like(emit[op.value], parameter)

    if writes_state_in_place(op.value.owner):
        emit.at_finish.append(assign)  # by then its readers have chosen the layout
    else:
        assign()
    return []
