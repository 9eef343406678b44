"""Vertex rules for constants, and for the `vertex.place` and `vertex.read` of earlier passes."""

from xdsl.ir import SSAValue

from ...codelets.elementwise import Iota
from ...dialects import ipu, vertex
from ...dialects.types import spec_of
from ...dialects.vertex import Layout, VariableType, layout_of
from ...dialects.views import Chain
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor


@lowers(ipu.ConstantOp)
def lower_constant(emit: Emitter, op: ipu.ConstantOp) -> LazyTensor:
    if (blob := op.value.data).is_splat:
        return LazyTensor(spec_of(op.result), fill=blob.compact().array.reshape(()))

    def store(layout: Layout, views: Chain) -> SSAValue:
        value = blob.view(*views)
        with emit.at(emit.top_level):
            return emit.insert(
                vertex.ConstantOp.make([], [VariableType(layout)], value=value)
            ).result

    return emit.defer(op.result, store)


@lowers(ipu.IotaOp)
def lower_iota(emit: Emitter, op: ipu.IotaOp) -> LazyTensor:
    return LazyTensor.of(emit.generate(Iota(), emit.spread(spec_of(op.result))))


@lowers(vertex.PlaceOp)
def lower_place(emit: Emitter, op: vertex.PlaceOp) -> list[LazyTensor]:
    op.result.replace_all_uses_with(emit.place(emit[op.input], layout_of(op.result)))
    return []


@lowers(vertex.ReadOp)
def lower_read(emit: Emitter, op: vertex.ReadOp) -> LazyTensor:
    return LazyTensor.of(op.input)
