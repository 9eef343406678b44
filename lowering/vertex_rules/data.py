"""Constants, and the bridge from ops that are on the tiles already."""

from xdsl.ir import SSAValue

from ...codelets.elementwise import Iota
from ...dialects import ipu, vertex
from ...dialects.dense import compact
from ...dialects.types import spec_of
from ...dialects.vertex import Layout, VariableType, layout_of
from ...dialects.views import Chain, apply_chain
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import Pending


@lowers(ipu.ConstantOp)
def lower_constant(emit: Emitter, op: ipu.ConstantOp) -> Pending:
    data = compact(op.value.array)
    if data.size == 1:
        return Pending(spec_of(op.result), fill=data.reshape(()))

    def store(layout: Layout, views: Chain) -> SSAValue:
        value = apply_chain(op.value.array, views)
        with emit.at(emit.top_level):
            return emit.insert(
                vertex.ConstantOp.make([], [VariableType(layout)], value=value)
            ).result

    return emit.defer(op.result, store)


@lowers(ipu.IotaOp)
def lower_iota(emit: Emitter, op: ipu.IotaOp) -> Pending:
    return Pending.of(emit.generate(Iota(), emit.spread(spec_of(op.result))))


@lowers(vertex.PlaceOp)
def lower_place(emit: Emitter, op: vertex.PlaceOp) -> list[Pending]:
    op.result.replace_all_uses_with(emit.place(emit[op.input], layout_of(op.result)))
    return []


@lowers(vertex.ReadOp)
def lower_read(emit: Emitter, op: vertex.ReadOp) -> Pending:
    return Pending.of(op.input)
