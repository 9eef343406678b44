"""Gathers and scatters of single elements, and sorts, as functions on tensors."""

from ..base import require
from .builder import Tensor
from .indexing import ScatterOp
from .sorting import SortOp


def _addressed_rows(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Returns the part of `data` that the indices address, with `axis` moved last."""
    require(
        data.rank == indices.rank
        and all(a == axis or n <= data.shape[a] for a, n in enumerate(indices.shape)),
        f"indices of shape {list(indices.shape)} do not suit data of shape {list(data.shape)}",
    )
    corner = tuple(slice(None if a == axis else n) for a, n in enumerate(indices.shape))
    return data[corner].moveaxis(axis, -1)


def gather_elements(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """ONNX's GatherElements: numpy's `take_along_axis`, for indices that may be smaller."""
    axis, last = data.axis(axis), data.rank - 1
    rows = _addressed_rows(data, indices, axis)
    taken = data.builder.gather(rows, indices.moveaxis(axis, -1), last, batch_axes=last)
    return taken.moveaxis(-1, axis)


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int, combiner: str = "replace"
) -> Tensor:
    """ONNX's ScatterElements. `combiner` is that of a `ScatterOp`."""
    graph, axis, last = data.builder, data.axis(axis), data.rank - 1
    rows = _addressed_rows(data, indices, axis)
    require(updates.shape == indices.shape, "the updates and the indices must have one shape")
    operands = rows, indices.moveaxis(axis, -1), updates.moveaxis(axis, -1)
    result = graph.op(ScatterOp, *operands, axis=last, batch_axes=last, combiner=combiner)
    result = result.moveaxis(-1, axis)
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
