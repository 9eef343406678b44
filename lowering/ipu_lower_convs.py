"""The `ipu-lower-convs` pass, which carries out the plans of `ipu-plan-convs`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ..codelets.conv import ConvPartial1x1Out, ExpandKernel
from ..dialects import ipu
from ..dialects.base import require
from ..dialects.blobs import Blob
from ..dialects.ipu import GraphBuilder, Plan, Tensor
from ..dialects.ipu.constants import blob_of
from ..dialects.module import target_of
from ..dialects.types import Spec, spec_of
from ..dialects.vertex import Axis, Layout, layout_of
from ..passes.rewriting import apply_rules
from .conv_planner import blocks_of
from .ipu_plan_convs import is_weight, written_axis
from .packed_products import lower_packed_product
from .tiling.splitting import block_for, grid_axes, halo_axes
from .tiling.vertex_builder import VertexBuilder

_Operands = tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]
"""Both operands in the vertices' axis order, and what turns their product into the op's result."""


def _conv_operands(op: ipu.ConvOp, x: Tensor, weights: Tensor) -> _Operands:
    product, shape = op.product, spec_of(op.result).shape
    needed = product.window.input_field(product.field)
    x = x[(..., *map(slice, needed))].moveaxis(1, -1)
    x = x.reshape(*x.shape[:-1], product.groups, product.inputs)
    weights = weights.reshape(product.groups, product.outputs, *weights.shape[1:])
    weights = weights.transpose(0, *range(3, weights.rank), 2, 1)
    return x, weights, lambda y: y.reshape(shape[0], *shape[2:], shape[1]).moveaxis(-1, 1)


def _matmul_operands(op: ipu.MatMulOp, lhs: Tensor, rhs: Tensor) -> _Operands:
    product, shape = op.product, spec_of(op.result).shape
    shared, of_lhs, of_rhs = op.batch_axes
    rows, columns = len(shape) - 2, len(shape) - 1
    lhs, rhs = (x.reshape(*[1] * (len(shape) - x.rank), *x.shape) for x in (lhs, rhs))
    lhs = lhs.transpose(*of_rhs, *of_lhs, rows, *shared, columns)
    rhs = rhs.transpose(*of_lhs, *shared, rows, *of_rhs, columns)
    order = [*of_lhs, rows, *shared, *of_rhs, columns]

    def finish(y: Tensor) -> Tensor:
        y = y.reshape(*(shape[axis] for axis in order))
        return y.transpose(*(order.index(axis) for axis in range(len(shape))))

    lhs = lhs.reshape(product.batch, product.groups, product.inputs)
    return lhs, rhs.reshape(product.groups, product.inputs, product.outputs), finish


class _ProductLowering:
    """Builds the vertices and exchanges of one planned matrix product or convolution."""

    def __init__(self, op: ipu.ProductOp, plan: Plan, graph: GraphBuilder) -> None:
        target = target_of(op)
        self.plan, self.graph = plan, graph
        self.tiles = VertexBuilder.for_op(op, graph)
        self.product, self.step = op.product, op.product.serial_part(plan)
        self.vertex = op.product.vertex(plan, target)
        if op.log2_scale is not None:
            self.vertex = replace(self.vertex, log2_scale=op.log2_scale.data)
        self.holds_weight = is_weight(op.lhs if plan.swap else op.rhs)
        self.streams_cache = plan.swap and written_axis(op) == "outputs"
        self.axes, self.grid = grid_axes(self.step.extents, blocks_of(self.step, plan, self.vertex))

    def lower(self, x: Tensor, weights: Tensor) -> Tensor:
        """The product of `x` and `weights`, as `[N, *field, G, O]`.

        `x` is `[N, *input field, G, C]` and `weights` is `[G, *kernel, C, O]`, for a batch of N and
        G groups, each with C input and O output channels.
        """
        product = self.product
        if self.plan.flatten:
            x = x[(slice(None), *(slice(None, None, s) for s in product.window.strides))]
            x = x.reshape(-1, product.groups, product.inputs)
            weights = weights.reshape(product.groups, product.inputs, product.outputs)
        if self.plan.swap:
            y = self._serially(weights.transpose(2, 0, 1), x.transpose(1, 2, 0)).transpose(2, 1, 0)
        else:
            y = self._serially(x, weights)
        return y.reshape(product.batch, *product.field, product.groups, product.outputs)

    def _serially(self, x: Tensor, weights: Tensor) -> Tensor:
        """The product, computed in a loop of as many iterations as the plan says."""
        count, axis, dtype = self.plan.serial, self.plan.serial_axis, self.product.result_dtype
        if count == 1:
            weights = self._with_expanded_kernel(weights[None])[0] if self.plan.expand else weights
            placed = self._place(x, self._x_layout), self._place(weights, self._weights_layout)
            partials = self._multiply(*placed)
            if self.streams_cache and layout_of(partials).combiner is not None:
                # The few partials of a tile are cheaper to transpose than whole rows of scores.
                total = self.tiles.reduce_transposed(partials, (0, 2, 3, 1), dtype)
                return self.tiles.read_tensor(self.graph, total)[0].moveaxis(-1, 0)
            return self.tiles.read_sum(self.graph, partials, dtype)

        x_axis, weights_axis = {"rows": (0, None), "inputs": (-1, -2), "outputs": (None, -1)}[axis]
        x_stack = self._stack(x, x_axis, is_weight=False)
        weights_stack = self._with_expanded_kernel(
            self._stack(weights, weights_axis, self.holds_weight)
        )
        fetch_x = self._fetcher(x_stack, self._x_layout, is_weight=False)
        fetch_weights = self._fetcher(weights_stack, self._weights_layout, self.holds_weight)
        summed = axis == "inputs"

        def iteration(index: SSAValue) -> SSAValue:
            result_dtype = self.vertex.partials if summed else dtype
            # What is sliced comes first, so that both operands then arrive in one step.
            held = fetch_weights(index) if x_axis is None else None
            partials = self._multiply(fetch_x(index), held or fetch_weights(index))
            return self.tiles.reduce_partials(partials, result_dtype)

        total = self.tiles.cast(self.tiles.serial(count, iteration, summed), dtype)
        y = self.tiles.read_tensor(self.graph, total)
        if summed:
            return y[0]
        if axis == "rows":
            return y.reshape(-1, *y.shape[3:])[: x.shape[0]]
        y = y[:, 0].moveaxis(0, -2)
        return y.reshape(*y.shape[:-2], -1)[..., : weights.shape[-1]]

    def _stack(self, x: Tensor, axis: int | None, is_weight: bool) -> Tensor:
        """Each iteration's part of `x`, along a new first axis. With no `axis`, one part."""
        if axis is None:
            return x[None]
        axis, count = x.axis(axis), self.plan.serial
        chunk = block_for(x.shape[axis], count)
        after = [count * chunk - x.shape[axis] if a == axis else 0 for a in range(x.rank)]
        if is_weight and any(after) and (data := blob_of(x.value)) is not None:
            shape = [extra or extent for extra, extent in zip(after, x.shape, strict=True)]
            zeros = Blob.of(np.broadcast_to(np.zeros((), x.dtype), shape))
            x = self.graph.constant(Blob.join([data, zeros], axis))
        else:
            x = self.graph.pad(x, [0] * x.rank, after)
        return x.reshape(*x.shape[:axis], count, chunk, *x.shape[axis + 1 :]).moveaxis(axis, 0)

    def _fetcher(
        self, stack: Tensor, layout: Callable[[Spec], Layout], is_weight: bool
    ) -> Callable[[SSAValue], SSAValue]:
        """A function that moves one iteration's part of `stack` to the tiles that compute."""
        if stack.shape[0] == 1:
            return lambda _: self._place(stack[0], layout)
        wanted = layout(Spec(stack.shape[1:], stack.dtype))
        stored = wanted if is_weight and not wanted.has_copies else self.tiles.spread(wanted.spec)
        variable = self._place(stack, lambda _: stored.stacked(stack.shape[0]))
        return lambda index: self.tiles.move(self.tiles.take(variable, index), wanted)

    def _with_expanded_kernel(self, stack: Tensor) -> Tensor:
        """Stacked weights with the kernel moved into the input channels, if the plan expands it."""
        if not self.plan.expand:
            return stack
        count, groups, *kernel, inputs, outputs = stack.shape
        return stack.reshape(
            count, groups, *(1 for _ in kernel), math.prod(kernel) * inputs, outputs
        )

    def _x_layout(self, spec: Spec) -> Layout:
        groups, batch, *field, inputs, _ = self.axes
        halos = halo_axes(self.step.window, field, self.grid)
        return Layout.split(spec, [batch, *halos, groups, inputs], self.grid)

    def _weights_layout(self, spec: Spec) -> Layout:
        groups, *_, inputs, outputs = self.axes
        if self.plan.expand:
            inputs = Axis.whole(block_for(spec.shape[-2], 1, self.vertex.grains.inputs))
        kernel = map(Axis.whole, spec.shape[1:-2])
        return Layout.split(spec, [groups, *kernel, inputs, outputs], self.grid)

    def _multiply(self, x: SSAValue, weights: SSAValue) -> SSAValue:
        """Runs the vertices on placed operands, and returns their partials."""
        held, codelet = layout_of(weights), self.vertex
        if self.plan.expand:
            expand = ExpandKernel(held.dtype, self.step.window, held.shape[-2], held.block[-2])
            x = self.tiles.run(expand, x)
        if isinstance(codelet, ConvPartial1x1Out):
            codelet = codelet.derive(self.tiles.target, [layout_of(x).block, held.block])
        return self.tiles.run(codelet, x, weights)

    def _place(self, x: Tensor, layout: Callable[[Spec], Layout]) -> SSAValue:
        return self.tiles.place_tensor(x, layout(spec_of(x.value)))


def _lower(op: ipu.ProductOp, graph: GraphBuilder) -> Tensor:
    if min(op.product.extents) == 0:
        return graph.full(spec_of(op.result).shape, 0, op.result_dtype)
    require(op.plan, "it has no plan: run ipu-plan-convs first")
    assert op.plan is not None
    lowering = _ProductLowering(op, op.plan.data, graph)
    lhs, rhs = graph.tensor(op.lhs), graph.tensor(op.rhs)
    if isinstance(op, ipu.ConvOp):
        x, weights, finish = _conv_operands(op, lhs, rhs)
    else:
        assert isinstance(op, ipu.MatMulOp)
        x, weights, finish = _matmul_operands(op, lhs, rhs)
    return finish(lowering.lower(x, weights))


@dataclass(frozen=True)
class IpuLowerConvs(ModulePass):
    """Lowers each matrix product and convolution to vertices, as its plan says.

    The vertices meet the rest of the graph through `vertex.place` and `vertex.read`.
    """

    name = "ipu-lower-convs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {ipu.ProductOp: [_lower], ipu.PackedMatMulOp: [lower_packed_product]})
