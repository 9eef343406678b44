"""The `ipu-offload-weights` pass."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.blobs import Blob
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of, stored_blob
from ...dialects.module import target_of
from ...dialects.types import bytes_of, spec_of
from ...dialects.views import Reshape, Slice, Transpose, View
from ...errors import UnsupportedError
from ..rewriting import apply_rules, erase_dead_ops
from .support.products import Positions, iota, split_product

_MAX_RESIDENT_ELEMENTS = 256
"""A constant of up to this many elements stays on the tiles."""
_SLICE_SHARE = 0.5
"""The share of the room for temporaries that a weight's slice may take. The product needs more."""
_MAX_SLICES = 256


def _is_weight(value: SSAValue) -> bool:
    return (stored := stored_blob(value)) is not None and stored.size > _MAX_RESIDENT_ELEMENTS


def _elements(weight: SSAValue) -> Blob:
    blob = blob_of(weight)
    assert blob is not None
    return blob.compact()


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
            shape = (blob := _elements(weight)).shape
            others = (other for other in range(len(shape)) if other != axis)
            value = blob.view(Reshape((1, *shape)) if axis is None else Transpose((axis, *others)))
            declared[axis] = ipu.RemoteBufferOp.of(
                buffer=next(self._names),
                slots=value.shape[0],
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
        return self.take(graph.tensor(source), iota(graph, shape[axis]), axis).view(*views)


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

    def product(self, op: ipu.ProductOp, graph: GraphBuilder) -> Tensor | None:
        """Loads a weight that is too large in slices, one in each iteration of a loop.

        A product that has a plan is not sliced, as the plan is for the whole weight.
        """
        if op.plan is not None or not min(op.product.extents):
            return None
        room = op.memory_share_or(self._memory_share) * self._chip_bytes
        for axis in op.outer_axes:
            value, own = (op.rhs, axis.rhs) if axis.lhs is None else (op.lhs, axis.lhs)
            assert own is not None
            if _varies_along(graph.tensor(value), own) and (size := _elements(value).nbytes) > room:
                count = math.ceil(size / max(room * _SLICE_SHARE, 1))
                return split_product(op, axis, count, self._slice, in_loop=True)
        return None

    def packed_product(self, op: ipu.PackedMatMulOp, graph: GraphBuilder) -> Tensor | None:
        """Cuts a product whose codes are too large into slices of its output channels."""
        share = op.memory_share_or(self._memory_share)
        room, size = share * self._chip_bytes, sum(map(bytes_of, op.operands[1:]))
        if op.plan is not None or not _is_weight(op.data) or size <= room:
            return None
        x, *stored = map(graph.tensor, op.operands)
        outputs = op.product.outputs
        step = max(int(outputs * room * _SLICE_SHARE / size), math.ceil(outputs / _MAX_SLICES))
        cuts = ([y.along(-3, slice(n, n + step)) for y in stored] for n in range(0, outputs, step))
        return graph.concat([graph.op(type(op), x, *cut, **op.settings()) for cut in cuts], -1)

    def _slice(self, weight: Tensor, axis: int, positions: Positions) -> Tensor:
        assert isinstance(positions, Tensor)
        return self.buffers.take(weight, positions, axis)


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
                ipu.ProductOp: [rules.product],
                ipu.PackedMatMulOp: [rules.packed_product],
            },
        )
        for reader in list(filter(_reads_elements, op.walk())):
            for number, operand in enumerate(reader.operands):
                if _is_weight(operand):
                    weight = GraphBuilder.before(reader).tensor(operand)
                    reader.operands[number] = rules.buffers.whole(weight).value
        erase_dead_ops(op)
