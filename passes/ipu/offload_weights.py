"""The `ipu-offload-weights` pass."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.dense import compact
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import stored_array
from ...dialects.module import target_of
from ...dialects.types import spec_of
from ...dialects.views import Slice, Transpose, View
from ...errors import UnsupportedError
from ...target.dtypes import Array, Shape
from ..rewriting import apply_rules, erase_dead_ops

_MAX_RESIDENT_ELEMENTS = 256
"""A constant of up to this many elements stays on the tiles."""
_SLICE_SHARE = 0.5
"""The share of the room for temporaries that a weight's slice may take. The product needs more."""


def _is_weight(value: SSAValue) -> bool:
    return (stored := stored_array(value)) is not None and stored.size > _MAX_RESIDENT_ELEMENTS


def _elements(weight: SSAValue) -> Array:
    array = ipu.constant_of(weight)
    assert array is not None
    return compact(array)


def _positions(graph: GraphBuilder, count: int) -> Tensor:
    """Returns 0, 1, …, count - 1, but never folded to a constant, which would stay on the tiles."""
    return graph.tensor(graph.insert(ipu.IotaOp.of(count=count)).result)


class _Buffers:
    """The remote buffers of a module's weights, each declared when it is first loaded from."""

    def __init__(self, module: ModuleOp) -> None:
        self._block = module.body.block
        taken = {op.buffer.data for op in module.ops if isinstance(op, ipu.RemoteBufferOp)}
        self._names = (name for n in itertools.count() if (name := f"weight_{n}") not in taken)
        self._declared: dict[SSAValue, dict[int | None, ipu.RemoteBufferOp]] = {}

    def _load(
        self, graph: GraphBuilder, weight: SSAValue, axis: int | None, slots: Tensor | None
    ) -> Tensor:
        """Loads `slots` of a weight that has a slot for each position along `axis`, or only one."""
        declared = self._declared.setdefault(weight, {})
        if axis not in declared:
            array = _elements(weight)
            value = array[None] if axis is None else np.moveaxis(array, axis, 0)
            declared[axis] = ipu.RemoteBufferOp.of(
                buffer=next(self._names),
                slots=len(value),
                shape=value.shape[1:],
                dtype=value.dtype,
                value=value,
            )
            GraphBuilder(InsertPoint.at_start(self._block)).insert(declared[axis])
        buffer = declared[axis]
        shape, dtype = buffer.item
        return graph.op(ipu.RemoteLoadOp, slots, buffer=buffer.buffer, shape=shape, dtype=dtype)

    def take(self, weight: Tensor, positions: Tensor, axis: int) -> Tensor:
        """Loads the entries of `weight` at a vector of `positions` along `axis`, as `np.take`."""
        graph, op = weight.builder, weight.value.owner
        if isinstance(op, ipu.ViewOp) and isinstance(view := op.view, Transpose):
            return self.take(graph.tensor(op.input), positions, view.perm[axis]).view(view)
        shape = (*weight.shape[:axis], positions.size, *weight.shape[axis + 1 :])
        loaded = self._load(graph, weight.value, axis, positions)
        return loaded.moveaxis(0, axis).broadcast_to(shape)

    def whole(self, weight: Tensor) -> Tensor:
        """Loads all of `weight`.

        Views are applied after the load, so that readers share a buffer. A slice has its own
        buffer.
        """
        graph, source, views = weight.builder, weight.value, list[View]()
        while isinstance(op := source.owner, ipu.ViewOp) and not isinstance(op.view, Slice):
            source, views = op.input, [op.view, *views]
        shape, axis = spec_of(source).shape, next(iter(self._declared.get(source, ())), None)
        if axis is None:
            return self._load(graph, source, None, None).broadcast_to(shape).view(*views)
        return self.take(graph.tensor(source), _positions(graph, shape[axis]), axis).view(*views)


def _varies_along(weight: Tensor, axis: int) -> bool:
    """Whether `weight` is a large constant that is not broadcast along `axis`."""
    return _is_weight(weight.value) and _elements(weight.value).shape[axis] > 1


class _PartialLoads:
    """The rewrite rules for the ops that need only part of a weight at a time."""

    def __init__(self, module: ModuleOp, memory_share: float) -> None:
        self.buffers = _Buffers(module)
        self._memory_share = memory_share
        target = target_of(module)
        self._chip_bytes = target.tiles * target.data_bytes

    def gather(self, op: ipu.GatherOp, graph: GraphBuilder) -> Tensor | None:
        table, indices, axis = graph.tensor(op.data), graph.tensor(op.indices), op.axis.data
        extent = table.shape[axis]
        if op.batch_axes.data or not 0 < indices.size < extent or not _varies_along(table, axis):
            return None
        indices = indices.reshape(-1)
        if op.zero_out_of_range.data:
            indices = indices.astype(np.int64)
            valid = (indices >= 0) & (indices < extent)
            rows = self.buffers.take(table, valid.where(indices, 0), axis)
            rows = valid.reshape(-1, *[1] * (table.rank - axis - 1)).where(rows, 0)
        else:
            rows = self.buffers.take(table, indices, axis)
        return rows.reshape(*spec_of(op.result).shape)

    def dynamic_slice(self, op: ipu.DynamicSliceOp, graph: GraphBuilder) -> Tensor | None:
        stack = graph.tensor(op.data)
        if op.sizes.data != (1,) or not _varies_along(stack, op.axes.data[0]):
            return None
        return self.buffers.take(stack, graph.tensor(op.starts), op.axes.data[0])

    def matmul(self, op: ipu.MatMulOp, graph: GraphBuilder) -> Tensor | None:
        lhs, rhs, options = graph.tensor(op.lhs), graph.tensor(op.rhs), op.settings()
        multiply, shape = partial(graph.matmul, **options), spec_of(op.result).shape
        if count := self._slice_count(op, rhs):
            return self._loop_over_slices(
                rhs, -1, count, lambda part: multiply(lhs, part), shape, -1
            )
        if count := self._slice_count(op, lhs):
            return self._loop_over_slices(
                lhs, -2, count, lambda part: multiply(part, rhs), shape, -2
            )
        return None

    def conv(self, op: ipu.ConvOp, graph: GraphBuilder) -> Tensor | None:
        x, weights, groups = graph.tensor(op.lhs), graph.tensor(op.rhs), op.groups.data
        if not (count := self._slice_count(op, weights)):
            return None

        def convolve(part: Tensor) -> Tensor:
            return graph.op(ipu.ConvOp, x, part.reshape(-1, *weights.shape[1:]), **op.settings())

        batch, channels, *field = spec_of(op.result).shape
        grouped = weights.reshape(groups, -1, *weights.shape[1:])
        shape = (batch, groups, channels // groups, *field)
        y = self._loop_over_slices(grouped, 1, count, convolve, shape, 2)
        return None if y is None else y.reshape(batch, channels, *field)

    def _slice_count(self, op: ipu.ProductOp, operand: Tensor) -> int | None:
        """Returns in how many slices to load `operand`, or None to load it whole.

        A product that has a plan is not sliced, as the plan is for the whole weight.
        """
        if op.plan is not None or not _is_weight(operand.value) or not min(op.product.extents):
            return None
        share = self._memory_share if op.memory_share is None else op.memory_share.data
        size, room = _elements(operand.value).nbytes, share * self._chip_bytes
        return math.ceil(size / max(room * _SLICE_SHARE, 1)) if size > room else None

    def _loop_over_slices(
        self,
        weight: Tensor,
        axis: int,
        count: int,
        product: Callable[[Tensor], Tensor],
        result: Shape,
        result_axis: int,
    ) -> Tensor | None:
        """Applies `product` to about `count` slices of `weight` in a loop, and joins the results.

        A short last slice is padded with repeats of its last entry.
        """
        graph, axis = weight.builder, weight.axis(axis)
        if not _varies_along(weight, axis):
            return None
        extent = weight.shape[axis]
        size = math.ceil(extent / count)
        count = math.ceil(extent / size)

        at = result_axis % len(result)
        shape = (*result[:at], size, *result[at + 1 :])

        def body(iteration: Tensor, stack: Tensor) -> list[Tensor]:
            positions = (_positions(graph, size) + iteration * size).minimum(extent - 1)
            part = product(self.buffers.take(weight, positions, axis)).reshape(1, *shape)
            return [graph.op(ipu.DynamicUpdateOp, stack, iteration[None], part, axes=[0])]

        (stack,) = graph.loop(count, [graph.full((count, *shape), 0, weight.dtype)], body)
        joined = stack.moveaxis(0, at).reshape(*shape[:at], count * size, *shape[at + 1 :])
        return joined.along(at, slice(extent))


def _require_constant_weights(module: ModuleOp) -> None:
    for op in module.ops:
        if (
            isinstance(op, ipu.ParameterOp)
            and math.prod(op.value.data.spec.shape) > _MAX_RESIDENT_ELEMENTS
        ):
            raise UnsupportedError(
                f"remote_weights (--remote-weights) is for constant weights, and "
                f"{op.tensor.data!r} can be trained or set: use ipus=N (--ipus) instead"
            )


def _reads_elements(op: Operation) -> bool:
    return isinstance(op, ipu.IpuOp) and not isinstance(op, ipu.ViewOp)


@dataclass(frozen=True)
class IpuOffloadWeights(ModulePass):
    """Keeps weights in remote buffers, and loads what an op needs just before it runs.

    A gather loads only its rows. A product whose weight exceeds `memory_share` of the chip loads it
    in slices. The pass does nothing without `remote_weights`.
    """

    name = "ipu-offload-weights"

    remote_weights: bool = False
    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.remote_weights:
            return
        _require_constant_weights(op)
        rules = _PartialLoads(op, self.memory_share)
        apply_rules(
            op,
            {
                ipu.GatherOp: [rules.gather],
                ipu.DynamicSliceOp: [rules.dynamic_slice],
                ipu.MatMulOp: [rules.matmul],
                ipu.ConvOp: [rules.conv],
            },
        )
        for reader in list(filter(_reads_elements, op.walk())):
            for number, operand in enumerate(reader.operands):
                if _is_weight(operand):
                    weight = GraphBuilder.before(reader).tensor(operand)
                    reader.operands[number] = rules.buffers.whole(weight).value
        erase_dead_ops(op)
