"""Carries out the plan of a product with packed weights."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ..dialects import ipu
from ..dialects.base import require
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.types import Spec, spec_of
from ..dialects.vertex import Axis, Layout
from .packed_planner import packed_blocks
from .tiling.splitting import grid_axes
from .tiling.vertex_builder import VertexBuilder


def lower_packed_product(op: ipu.PackedMatMulOp, graph: GraphBuilder) -> Tensor:
    """Sends the activations to the tiles of the codes, multiplies there, and sums the partials."""
    require(op.plan, "it has no plan: run ipu-plan-packed-products first")
    assert op.plan is not None
    plan, product, tiles = op.plan.data, op.product, VertexBuilder.for_op(op, graph)
    step, vertex = product.serial_part(plan), op.vertex(engine=plan.vertex == "1x1")
    (groups, rows, blocks, outputs), grid = grid_axes(step.extents, packed_blocks(product, plan))

    def layout(spec: Spec, own: Axis) -> Layout:
        axes: Sequence[Axis] = groups, own, blocks, Axis.whole(spec.shape[-1])
        return Layout.split(spec, axes[-len(spec.shape) :], grid)

    x, *stored = map(graph.tensor, op.operands)
    weights = [tiles.place_tensor(each, layout(spec_of(each.value), outputs)) for each in stored]
    *lead, count, length = x.shape
    padding = plan.serial * step.batch - count, product.inputs * op.block - length
    x = graph.pad(x, [0] * x.rank, [*[0] * len(lead), *padding])
    stack = x.reshape(*lead, plan.serial, step.batch, product.inputs, op.block).moveaxis(-4, 0)
    wanted = layout(Spec(stack.shape[1:], x.dtype), rows)

    if plan.serial == 1:
        partials = tiles.run(vertex, tiles.place_tensor(stack[0], wanted), *weights)
        return tiles.read_sum(graph, partials, x.dtype)
    held = tiles.place_tensor(stack, tiles.spread(wanted.spec).stacked(plan.serial))

    def iteration(index: SSAValue) -> SSAValue:
        partials = tiles.run(vertex, tiles.move(tiles.take(held, index), wanted), *weights)
        return tiles.reduce_partials(partials, x.dtype)

    y = tiles.read_tensor(graph, tiles.serial(plan.serial, iteration, summed=False))
    return y[:, 0].moveaxis(0, -3).reshape(*lead, -1, product.outputs)[..., :count, :]
