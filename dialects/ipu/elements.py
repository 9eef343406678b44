"""Gathers and scatters of single elements, and sorts, as functions on tensors."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...target.dtypes import Shape
from ..base import require
from ..blobs import compact
from ..types import spec_of
from ..views import Transpose, apply_chain
from .builder import Tensor
from .constants import stored_blob, viewed_source
from .elementwise import ElementwiseOp
from .indexing import ScatterOp
from .sorting import SortOp

_LOOKBACK = 4
"""Through how many elementwise ops a broadcast of the indices is looked for."""


def _varying_shape(value: SSAValue, depth: int = _LOOKBACK) -> Shape:
    """Returns the shape of `value`, with 1 for each axis along which it is known only to repeat."""
    source, chain = viewed_source(value)
    shape = varying = spec_of(source).shape
    if (blob := stored_blob(source)) is not None:
        varying = blob.shape
    elif depth and isinstance(source.owner, ElementwiseOp):
        varying = np.broadcast_shapes(
            *(_varying_shape(x, depth - 1) for x in source.owner.operands)
        )
    return compact(apply_chain(np.broadcast_to(np.empty(varying, bool), shape), chain)).shape


class _Addressing(NamedTuple):
    """How the indices of single elements become those of a gather or a scatter."""

    corner: tuple[slice, ...]
    """The part of the data that they address."""
    order: Transpose
    """Puts first the batch axes, along which the indices differ."""
    indices: Tensor
    axis: int
    batch: int

    @classmethod
    def of(cls, data: Tensor, indices: Tensor, axis: int) -> "_Addressing":
        """An index that was expanded along an axis takes whole rows, and so is looked up once."""
        require(
            data.rank == indices.rank
            and all(a == axis or n <= data.shape[a] for a, n in enumerate(indices.shape)),
            f"indices of shape {list(indices.shape)} do not suit data of shape {list(data.shape)}",
        )
        corner = tuple(slice(None if a == axis else n) for a, n in enumerate(indices.shape))
        varying = _varying_shape(indices.value) if indices.size else indices.shape
        batch = [a for a, n in enumerate(indices.shape) if a != axis and varying[a] == n]
        rest = [a for a in range(data.rank) if a not in batch]
        order = Transpose((*batch, *rest))
        once = (*[slice(None)] * len(batch), *(slice(None) if a == axis else 0 for a in rest))
        return cls(corner, order, indices.view(order)[once], order.perm.index(axis), len(batch))

    def restored(self, x: Tensor) -> Tensor:
        """Returns `x` with its axes in their first order."""
        return x.view(self.order.inverse(x.shape))


def gather_elements(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """ONNX's GatherElements: numpy's `take_along_axis`, for indices that may be smaller."""
    by = _Addressing.of(data, indices, data.axis(axis))
    rows = data[by.corner].view(by.order)
    return by.restored(data.builder.gather(rows, by.indices, by.axis, batch_axes=by.batch))


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int, combiner: str = "replace"
) -> Tensor:
    """ONNX's ScatterElements. `combiner` is that of a `ScatterOp`."""
    graph, by = data.builder, _Addressing.of(data, indices, data.axis(axis))
    require(updates.shape == indices.shape, "the updates and the indices must have one shape")
    operands = data[by.corner].view(by.order), by.indices, updates.view(by.order)
    result = graph.op(ScatterOp, *operands, axis=by.axis, batch_axes=by.batch, combiner=combiner)
    result = by.restored(result)
    for number, extent in enumerate(data.shape):
        if result.shape[number] < extent:
            beside = [slice(n) for n in result.shape]
            beside[number] = slice(result.shape[number], None)
            result = graph.concat([result, data[tuple(beside)]], number)
    return result


def sort(
    x: Tensor, axis: int = -1, descending: bool = False, count: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns `x` sorted along `axis` and the original positions, or the first `count` of each."""
    graph = x.builder
    op = graph.insert(SortOp.of(x.value, axis=x.axis(axis), descending=descending, count=count))
    return graph.tensor(op.values), graph.tensor(op.indices)
