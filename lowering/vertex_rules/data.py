"""Inputs, outputs, constants, and the bridge from ops that are on the tiles already."""

from ...codelets.elementwise import Iota
from ...dialects import ipu, vertex
from ...dialects.dense import compact
from ...dialects.types import spec_of
from ...dialects.vertex import layout_of
from ...dialects.views import invert_chain
from ..emitter import Emitter, lowers
from ..pending import Pending


@lowers(ipu.InputOp)
def lower_input(emit: Emitter, op: ipu.InputOp) -> Pending:
    return Pending.of(op.result)


@lowers(ipu.ConstantOp)
def lower_constant(emit: Emitter, op: ipu.ConstantOp) -> Pending:
    data = compact(op.value.array)
    if data.size == 1:
        return Pending(spec_of(op.result), fill=data.reshape(()))
    return Pending.of(op.result)


@lowers(ipu.IotaOp)
def lower_iota(emit: Emitter, op: ipu.IotaOp) -> Pending:
    return Pending.of(emit.generate(Iota(), emit.spread(spec_of(op.result))))


@lowers(ipu.OutputOp)
def lower_output(emit: Emitter, op: ipu.OutputOp) -> list[Pending]:
    value = emit[op.value]
    part = value.only_part and emit.resolve(value.only_part)
    if not part or invert_chain(layout_of(part.source).shape, part.views) is None:
        part = emit.joined(value).parts[0]
    emit.insert(vertex.OutputOp.make([part.source], tensor=op.tensor, views=part.views))
    return []


@lowers(vertex.PlaceOp)
def lower_place(emit: Emitter, op: vertex.PlaceOp) -> list[Pending]:
    op.result.replace_all_uses_with(emit.place(emit[op.input], layout_of(op.result)))
    return []


@lowers(vertex.ReadOp)
def lower_read(emit: Emitter, op: vertex.ReadOp) -> Pending:
    return Pending.of(op.input)
