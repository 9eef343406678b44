"""Decides whether a tensor is transposed by its exchange, or on the tiles at either end of it."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ...analysis.strides import access
from ...analysis.traffic import layout_traffic
from ...codelets import transposed
from ...dialects.vertex import Layout, Piece
from ...dialects.views import Chain, Transpose, simplify_chain
from ...target import Target
from ...target.dtypes import Shape


class Transposition(NamedTuple):
    """An exchange of `piece` into `arrival`, and a vertex before or after it that transposes."""

    piece: Piece
    arrival: Layout
    codelet: transposed.Transpose
    at_source: bool


def _swapped(layout: Layout, axis: int) -> tuple[Layout, Transpose, transposed.Transpose]:
    """`layout` with `axis` and its last exchanged, and the view and the vertex that do that."""
    last = len(layout.shape) - 1
    order = tuple({axis: last, last: axis}.get(a, a) for a in range(last + 1))
    shape, axes = tuple(layout.shape[a] for a in order), tuple(layout.axes[a] for a in order)
    codelet = transposed.Transpose(layout.dtype, axis - last - 1)
    return replace(layout, shape=shape, axes=axes), Transpose(order), codelet


def _axis_with_stride(layout: Layout, strides: Shape, stride: int, room: float) -> int | None:
    """The outer axis of `layout` that has this stride, if a vertex can make it the last."""
    has_halo = any(axis.block != axis.step for axis in layout.axes)
    if has_halo or layout.combiner is not None or layout.block_bytes > room:
        return None
    outer = range(len(layout.shape) - 1)
    return next((a for a in outer if strides[a] == stride and layout.shape[a] > 1), None)


@lru_cache(maxsize=4096)
def plan_transposition(
    target: Target, source: Layout, views: Chain, wanted: Layout, room: float
) -> Transposition | None:
    """How to give a view of `source` the layout `wanted`, or None if one exchange is as fast.

    The transposed copy of a block may take `room` bytes. It is made where the data arrives, unless
    those blocks are too large, as a product's are when it has copies on many tiles.
    """
    strides = access(source.shape, views).strides
    if (axis := _axis_with_stride(wanted, strides, 1, room)) is not None:
        (arrival, swap, codelet), sent = _swapped(wanted, axis), source
        piece, blocks = Piece(simplify_chain(source.shape, (*views, swap))), (arrival, wanted)
    elif wanted.block_bytes > room and strides:
        own = access(source.shape, ()).strides
        if (axis := _axis_with_stride(source, own, strides[-1], room)) is None:
            return None
        (sent, swap, codelet), arrival = _swapped(source, axis), wanted
        piece, blocks = Piece(simplify_chain(sent.shape, (swap, *views))), (source, sent)
    else:
        return None
    cycles = layout_traffic(target, (sent,), (piece,), arrival).cycles
    cycles += target.launch_cycles + codelet.cycles(target, [blocks[0].block], [blocks[1].block])
    # The vertex may part two exchanges that would have shared a sync.
    direct = layout_traffic(target, (source,), (Piece(views),), wanted).cycles
    is_faster = cycles + target.sync_cycles < direct
    return Transposition(piece, arrival, codelet, sent is not source) if is_faster else None
