"""Gradients of the ops with run-time indices. That of a gather is a scatter, and vice versa."""

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...target.dtypes import INT32
from .reduction import product_of_others, zeros_to_ones
from .tape import Gradients, gradient, zeros_like


@gradient(ipu.GatherOp)
def gather_gradient(
    op: ipu.GatherOp, g: Tensor, y: Tensor, data: Tensor, indices: Tensor
) -> Gradients:
    where = {
        "axis": op.axis,
        "batch_axes": op.batch_axes,
        "drop_out_of_range": op.zero_out_of_range,
    }
    return [g.builder.op(ipu.ScatterOp, zeros_like(data), indices, g, combiner="add", **where)]


@gradient(ipu.ScatterOp)
def scatter_gradient(
    op: ipu.ScatterOp, g: Tensor, y: Tensor, data: Tensor, indices: Tensor, updates: Tensor
) -> Gradients:
    graph, where = g.builder, {"axis": op.axis, "batch_axes": op.batch_axes}

    def gather(t: Tensor) -> Tensor:
        return graph.op(ipu.GatherOp, t, indices, zero_out_of_range=op.drop_out_of_range, **where)

    def scatter(combiner: str, into: Tensor, t: Tensor) -> Tensor:
        dropping = {"drop_out_of_range": op.drop_out_of_range}
        return graph.op(ipu.ScatterOp, into, indices, t, combiner=combiner, **dropping, **where)

    def count(in_data: Tensor, in_updates: Tensor) -> Tensor:
        return scatter("add", in_data.astype(INT32), in_updates.astype(INT32))

    match op.combiner.data:
        case "add":
            return g, None, gather(g)
        case "replace":
            # Of several updates to one place, only the last is seen.
            numbers = graph.iota(updates.size).reshape(*updates.shape)
            winners = scatter("replace", graph.full(data.shape, -1, INT32), numbers)
            return (
                (winners < 0).where(g, 0),
                None,
                gather(winners).equal(numbers).where(gather(g), 0),
            )
        case "mul":
            product = g * scatter("mul", zeros_to_ones(data), zeros_to_ones(updates))
            zeros = count(data.equal(0), updates.equal(0))
            by_updates = product_of_others(updates, gather(product), gather(zeros))
            return product_of_others(data, product, zeros), None, by_updates
        case _:
            kept, won = data.equal(y), updates.equal(gather(y))
            share = g / count(kept, won).astype(g.dtype)
            return kept.where(share, 0), None, won.where(gather(share), 0)


@gradient(ipu.DynamicSliceOp)
def dynamic_slice_gradient(
    op: ipu.DynamicSliceOp, g: Tensor, y: Tensor, data: Tensor, starts: Tensor
) -> Gradients:
    return [g.builder.op(ipu.DynamicUpdateOp, zeros_like(data), starts, g, axes=op.axes)]


@gradient(ipu.DynamicUpdateOp)
def dynamic_update_gradient(
    op: ipu.DynamicUpdateOp, g: Tensor, y: Tensor, data: Tensor, starts: Tensor, update: Tensor
) -> Gradients:
    sizes = [update.shape[axis] for axis in op.axes.data]
    window = g.builder.op(ipu.DynamicSliceOp, g, starts, axes=op.axes, sizes=sizes)
    return (
        g.builder.op(ipu.DynamicUpdateOp, g, starts, zeros_like(update), axes=op.axes),
        None,
        window,
    )
