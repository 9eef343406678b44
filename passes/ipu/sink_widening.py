"""The `ipu-sink-widening` pass."""

import math
from collections.abc import Iterator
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
from .support.widening import widen_again, widen_part

_SLAB_SHARE = 0.25
"""The share of the room for temporaries that a widened slab may take. A product copies it."""
_MAX_SLABS = 256


def _repeats(reader: Operation, value: SSAValue) -> bool:
    """Whether `reader` lies in a loop that does not compute `value`."""
    op = reader
    while (op := op.parent_op()) is not None and not op.is_ancestor(value.owner):
        if isinstance(op, ipu.LoopOp):
            return True
    return False


def _gather_rows(op: ipu.GatherOp, graph: GraphBuilder) -> Tensor | None:
    table, indices, axis = graph.tensor(op.data), graph.tensor(op.indices), op.axis.data
    if op.batch_axes.data or op.zero_out_of_range.data or indices.size >= table.shape[axis]:
        return None
    rows = widen_part(table, axis, indices.reshape(indices.size))
    return None if rows is None else rows.reshape(*spec_of(op.result).shape)


def _channel_axes(op: ipu.ProductOp) -> Iterator[tuple[int, int, int]]:
    """Each way to cut a product: an operand's number, an axis of it, and that of the result."""
    if isinstance(op, ipu.MatMulOp):
        yield from ((1, -1, -1), (0, -2, -2))
    elif isinstance(op, ipu.ConvOp) and op.groups.data == 1:
        yield 1, 0, 1


def _in_slabs(
    op: ipu.ProductOp, graph: GraphBuilder, weights: list[int], room: float
) -> Tensor | None:
    """The product, a slab of output channels at a time, if its weight is too large for `room`."""
    operands = [graph.tensor(value) for value in op.operands]
    for number, axis, result_axis in _channel_axes(op):
        weight = operands[number]
        count = math.ceil(weight.size * FLOAT32.itemsize / max(room * _SLAB_SHARE, 1))
        if number not in weights or count < 2:
            continue
        channels = range(weight.shape[axis])
        size = math.ceil(len(channels) / min(count, _MAX_SLABS))
        products: list[Tensor] = []
        for start in channels[::size]:
            slab = widen_part(weight, weight.axis(axis), channels[start : start + size])
            if slab is None:
                break
            pair = (operands[0], slab) if number else (slab, operands[1])
            products.append(graph.op(type(op), *pair, **op.settings()))
        else:
            return graph.concat(products, result_axis)
    return None


@dataclass(frozen=True)
class IpuSinkWidening(ModulePass):
    """Widens each quantised weight just before each op that reads it, and no more than it needs.

    A gather takes the rows of codes first. A product whose widened weight would take too much of
    `memory_share` is cut into slabs of output channels. Nothing moves into a loop.
    """

    name = "ipu-sink-widening"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (widened := widened_weights(op)):
            return
        for reader in list(op.walk()):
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
            target = target_of(op)
            share = self.memory_share if op.memory_share is None else op.memory_share.data
            result = _in_slabs(op, graph, weights, share * target.tiles * target.data_bytes)
        else:
            result = None
        if result is not None:
            replace_op(op, [result.value])
            return
        for number in weights:
            if not _repeats(op, weight := op.operands[number]):
                op.operands[number] = widen_again(graph.tensor(weight)).value
