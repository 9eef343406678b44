"""Cuts a matrix product or a convolution into smaller ones."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

from ....dialects import ipu
from ....dialects.ipu import GraphBuilder, Tensor
from ....dialects.types import spec_of

Positions: TypeAlias = range | Tensor
"""Entries along an axis: consecutive ones, or a vector of indices as a gather takes them."""
Take: TypeAlias = Callable[[Tensor, int, Positions], Tensor | None]
"""Gives the entries of a tensor along an axis, or None if it cannot."""


def take_entries(x: Tensor, axis: int, positions: Positions) -> Tensor:
    if isinstance(positions, range):
        return x.along(axis, slice(positions.start, positions.stop))
    return x.builder.gather(x, positions, axis)


def iota(graph: GraphBuilder, count: int) -> Tensor:
    """Returns 0, 1, …, count - 1, but never folded to a constant, which would stay on the tiles."""
    return graph.tensor(graph.insert(ipu.IotaOp.of(count=count)).result)


def from_front(indices: Tensor, extent: int) -> Tensor:
    """Returns `indices` without negative ones. One that is out of range stops the run."""
    return indices.builder.gather(iota(indices.builder, extent), indices)


def split_product(
    op: ipu.ProductOp,
    axis: ipu.ProductAxis,
    parts: int,
    take: Take = take_entries,
    in_loop: bool = False,
) -> Tensor | None:
    """Builds the result of `op` before it, from at most `parts` products that each do some of it.

    `take` cuts the operands that have `axis`. If it declines, the result is None, and the ops that
    were built are dead. The parts are joined, or summed if the result lacks the axis. A convolution
    in groups is cut within each group. With `in_loop`, the parts are the iterations of one loop,
    and an axis of one entry gives None.

        %y = ipu.matmul %x, %w : tensor<4x8xf32>

    becomes, in two parts of the output channels:

        %a = ipu.matmul %x, %w[:, :4] : tensor<4x4xf32>
        %b = ipu.matmul %x, %w[:, 4:] : tensor<4x4xf32>
        %y = ipu.concat %a, %b {axis = 1} : tensor<4x8xf32>
    """
    graph, shape = GraphBuilder.before(op), spec_of(op.result).shape
    groups = op.groups.data if isinstance(op, ipu.ConvOp) else 1
    settings = op.settings() | {"plan": None}
    settings.pop("serialise", None)
    # Narrow terms could overflow or lose digits where the whole sum, in float32, does not.
    widens = axis.result is None and op.accumulator != op.result_dtype

    def by_group(x: Tensor, own: int) -> Tensor:
        """`x` with an axis of groups before the axis `own`, which counts from the end."""
        before, after = x.shape[:own], x.shape[x.axis(own) + 1 :]
        return x if groups == 1 else x.reshape(*before, groups, x.shape[own] // groups, *after)

    pairs = zip(map(graph.tensor, op.operands), axis[:2], strict=True)
    operands = [(x if own is None else by_group(x, own), own) for x, own in pairs]

    def part(positions: Positions) -> Tensor | None:
        pair: list[Tensor] = []
        for x, own in operands:
            if (cut := x if own is None else take(x, x.axis(own), positions)) is None:
                return None
            if own is not None and groups > 1:
                cut = cut.reshape(-1, *cut.shape[2:])
            pair.append(cut.widen() if widens else cut)
        product = graph.op(type(op), *pair, **settings)
        return product if axis.result is None else by_group(product, axis.result)

    extent = next(x.shape[own] for x, own in operands if own is not None)
    size = max(math.ceil(extent / parts), 1)
    if in_loop:
        assert axis.result is not None, "a loop would sum the repeats that pad its last part"
        whole = by_group(graph.full(shape, 0, op.result_dtype), axis.result)
        return _fill_in_loop(whole, axis.result, size, part).reshape(*shape) if extent > 1 else None
    products: list[Tensor] = []
    for start in range(0, max(extent, 1), size):
        if (product := part(range(extent)[start : start + size])) is None:
            return None
        products.append(product)
    if axis.result is None:
        return reduce(operator.add, products).astype(op.result_dtype)
    return graph.concat(products, axis.result).reshape(*shape)


def _fill_in_loop(
    like: Tensor, axis: int, size: int, part: Callable[[Tensor], Tensor | None]
) -> Tensor:
    """Computes a tensor of the type of `like` in a loop, `size` entries along `axis` at a time.

    A short last part is padded with repeats of its last entry.
    """
    graph, axis, extent = like.builder, like.axis(axis), like.shape[axis]
    before, after, count = like.shape[:axis], like.shape[axis + 1 :], math.ceil(extent / size)

    def body(iteration: Tensor, stack: Tensor) -> list[Tensor]:
        entries = part((iota(graph, size) + iteration * size).minimum(extent - 1))
        assert entries is not None, "a part in a loop cannot be declined"
        return [graph.op(ipu.DynamicUpdateOp, stack, iteration[None], entries[None], axes=[0])]

    (stack,) = graph.loop(count, [graph.full((count, *before, size, *after), 0, like.dtype)], body)
    return stack.moveaxis(0, axis).reshape(*before, count * size, *after).along(axis, slice(extent))
