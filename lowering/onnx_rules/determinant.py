"""The determinant, by Gaussian elimination with partial pivoting."""

import math

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.ipu.elements import sort
from ...target.dtypes import INT32
from .registry import rule


def _eliminate(index: Tensor, matrices: Tensor, unused: Tensor, product: Tensor) -> list[Tensor]:
    """Clears the column `index`, and multiplies `product` by its pivot.

    Rows are not swapped: `unused` marks those that have not been a pivot yet.
    """
    graph = matrices.builder
    rows = graph.iota(matrices.shape[1])
    column = graph.gather(matrices, index, 2)
    _, chosen = sort(unused.where(column.map("abs"), -1), descending=True, count=1)
    pivot = graph.gather(column, chosen, 1, batch_axes=1)
    pivot_row = graph.gather(matrices, chosen, 1, batch_axes=1)
    swaps = (unused & (rows < chosen)).astype(INT32).sum(1, keepdims=True)
    unused = unused & rows.not_equal(chosen)
    factors = (unused & pivot.not_equal(0)).where(column / pivot, 0)
    product = product * (swaps & 1).equal(0).where(pivot, -pivot)
    return [matrices - factors[..., None] * pivot_row, unused, product]


@rule("Det")
def determinant(x: Tensor) -> Tensor:
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], f"{list(x.shape)} is not square")
    graph, batch, order = x.builder, x.shape[:-2], x.shape[-1]
    if order == 0:
        return graph.full(batch, 1, x.dtype)
    count = math.prod(batch)
    matrices = x.widen().reshape(count, order, order)
    unused, one = graph.full((count, order), True, bool), graph.full((count, 1), 1, matrices.dtype)
    *_, product = graph.loop(order, [matrices, unused, one], _eliminate)
    return product.reshape(*batch).astype(x.dtype)
