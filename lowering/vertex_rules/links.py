"""Several IPUs. Each op is lowered as if it were on IPU 0, and then moved to its own tiles."""

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ...dialects import ipu, vertex
from ...dialects.module import DEVICE, ipu_of, target_of
from ...dialects.vertex import VariableType
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import Pending


@lowers(ipu.IpuCopyOp)
def lower_ipu_copy(emit: Emitter, op: ipu.IpuCopyOp) -> Pending:
    emit.ipu = op.source.data
    variable, views = emit.settle(emit[op.input])
    emit.ipu = op.destination.data
    copy = emit.insert(vertex.IpuCopyOp.make([variable], [variable.type]))
    return emit.view(Pending.of(copy.result), *views)


def move_to_ipus(module: ModuleOp) -> None:
    """The tiles are numbered through: IPU 1 starts where IPU 0 ends."""
    tiles = target_of(module).tiles
    for op in module.walk():
        if not isinstance(op, vertex.VertexOp):
            continue
        shift = ipu_of(op) * tiles
        op.attributes.pop(DEVICE, None)
        arguments = (argument for region in op.regions for argument in region.block.args)
        for value in [*op.results, *arguments] if shift else ():
            if isinstance(value.type, VariableType):
                old = value.type.data.tiles
                new = old + shift if isinstance(old, int) else tuple(tile + shift for tile in old)
                Rewriter.replace_value_with_new_type(
                    value, VariableType(replace(value.type.data, tiles=new))
                )
