"""The `ipu-sink-widening` pass."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.graph.widening import widened_weights
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import target_of
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32
from ..rewriting import erase_dead_ops, replace_op
from .support.packed_products import packed_product
from .support.products import split_product
from .support.widening import widen_again, widen_part

_SLAB_SHARE = 0.25
"""The share of the room for temporaries that a widened slab may take. A product copies it."""
_MAX_SLABS = 256


def _repeats(reader: Operation, value: SSAValue) -> bool:
    """Whether `reader` lies in a loop that does not compute `value`."""
    op = reader
    while (op := op.parent_op()) is not None and not op.is_ancestor(value.owner):
        if isinstance(op, ipu.CarryingOp):
            return True
    return False


def _gather_rows(op: ipu.GatherOp, graph: GraphBuilder) -> Tensor | None:
    table, indices, axis = graph.tensor(op.data), graph.tensor(op.indices), op.axis.data
    if op.batch_axes.data or op.zero_out_of_range.data or indices.size >= table.shape[axis]:
        return None
    rows = widen_part(table, axis, indices.reshape(indices.size))
    return None if rows is None else rows.reshape(*spec_of(op.result).shape)


def _fuse(op: ipu.MatMulOp) -> bool:
    """Replaces `op` by a product that reads the codes itself, and returns whether it could."""
    if (result := packed_product(op, GraphBuilder.before(op))) is not None:
        replace_op(op, [result.value])
    return result is not None


def _in_slabs(op: ipu.ProductOp, weights: list[int], room: float) -> Tensor | None:
    """Computes a product in slabs of its weight, if the widened weight is too large for `room`."""
    if isinstance(op, ipu.ConvOp) and op.groups.data > 1:
        return None
    for axis in op.outer_axes:
        number = 1 if axis.lhs is None else 0
        size = math.prod(spec_of(op.operands[number]).shape) * FLOAT32.itemsize
        count = min(math.ceil(size / max(room * _SLAB_SHARE, 1)), _MAX_SLABS)
        is_cut = number in weights and count > 1
        if is_cut and (result := split_product(op, axis, count, widen_part)) is not None:
            return result
    return None


@dataclass(frozen=True)
class IpuSinkWidening(ModulePass):
    """Widens each quantised weight just before each op that reads it, and no more than it needs.

    A matrix product with blocks of codes along its summed axis becomes an `ipu.packed_matmul`. Any
    other product whose widened weight would take too much of `memory_share` is cut into slabs of
    output channels. A gather takes the rows of codes first. No other widening moves into a loop.

        %table = ipu.cast %codes {to = "f32"} : tensor<1000x64xf32>
        %rows = ipu.gather %table, %ids : tensor<8x64xf32>

    becomes

        %few = ipu.gather %codes, %ids : tensor<8x64xi8>
        %rows = ipu.cast %few {to = "f32"} : tensor<8x64xf32>
    """

    name = "ipu-sink-widening"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        widened = widened_weights(op)
        for reader in list(op.walk()):
            if isinstance(reader, ipu.MatMulOp) and _fuse(reader):
                continue
            if isinstance(reader, ipu.IpuOp) and widened.isdisjoint(reader.results):
                operands = enumerate(reader.operands)
                if weights := [n for n, x in operands if x in widened]:
                    self._widen_for(reader, weights)
        erase_dead_ops(op)

    def _widen_for(self, op: ipu.IpuOp, weights: list[int]) -> None:
        """Gives `op` its own widening of the operands at the positions `weights`."""
        graph = GraphBuilder.before(op)
        if isinstance(op, ipu.GatherOp) and 0 in weights:
            result = _gather_rows(op, graph)
        elif isinstance(op, ipu.ProductOp) and op.plan is None:
            target, share = target_of(op), op.memory_share_or(self.memory_share)
            result = _in_slabs(op, weights, share * target.tiles * target.data_bytes)
        else:
            result = None
        if result is not None:
            replace_op(op, [result.value])
            return
        for number in weights:
            if not _repeats(op, weight := op.operands[number]):
                op.operands[number] = widen_again(graph.tensor(weight)).value
