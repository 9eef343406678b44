"""Lowering for several IPUs: each op is lowered as if on IPU 0, then moved to its own tiles."""

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ...dialects import ipu, vertex
from ...dialects.attributes import Ints
from ...dialects.module import DEVICE, chip_of, ipu_of
from ...dialects.vertex import Layout, VariableType
from ...utils.memo import memoised
from ...utils.xdsl_internals import set_type
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor

CARRIED_IPUS = "ipu.carried_ipus"
"""The attribute that gives the IPU of each value of a pipeline's loop, until they are moved."""


@lowers(ipu.IpuCopyOp)
def lower_ipu_copy(emit: Emitter, op: ipu.IpuCopyOp) -> LazyTensor:
    emit.ipu = op.source.data
    variable, views = emit.materialise(emit[op.input])
    emit.ipu = op.destination.data
    copy = emit.insert(vertex.IpuCopyOp.make([variable], [variable.type]))
    return emit.view(LazyTensor.of(copy.result), *views)


def move_to_ipus(module: ModuleOp) -> None:
    """Shifts each variable to the tiles of its op's IPU. Those of IPU 1 follow those of IPU 0."""
    tiles = chip_of(module).tiles
    for op in module.walk():
        if not isinstance(op, vertex.VertexOp):
            continue
        arguments = (argument for region in op.regions for argument in region.block.args)
        ipus = dict.fromkeys([*op.results, *arguments], ipu_of(op))
        op.attributes.pop(DEVICE, None)
        if isinstance(each := op.attributes.pop(CARRIED_IPUS, None), Ints):
            for carried in (op.results, op.regions[0].block.args[1:]):
                ipus.update(zip(carried, each.data, strict=True))
        for value, number in ipus.items():
            if (shift := number * tiles) and isinstance(value.type, VariableType):
                set_type(value, _shifted(value.type.data, shift))


@memoised
def _shifted(layout: Layout, shift: int) -> VariableType:
    old = layout.tiles
    new = old + shift if isinstance(old, int) else tuple(tile + shift for tile in old)
    return VariableType(replace(layout, tiles=new))
