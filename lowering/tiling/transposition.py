"""Decides whether a tensor is transposed by its exchange, or on the tiles that receive it."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ...analysis.strides import access
from ...analysis.traffic import layout_traffic
from ...codelets import transposed
from ...dialects.vertex import Layout, Piece
from ...dialects.views import Chain, Transpose, simplify_chain
from ...target import Target


class Transposition(NamedTuple):
    """An exchange of `piece` into `arrival`, and the vertex that then gives the wanted layout."""

    piece: Piece
    arrival: Layout
    codelet: transposed.Transpose


@lru_cache(maxsize=4096)
def plan_transposition(
    target: Target, source: Layout, views: Chain, wanted: Layout
) -> Transposition | None:
    """How to give a view of `source` the layout `wanted`, or None if one exchange is as fast."""
    strides, last = access(source.shape, views).strides, len(wanted.shape) - 1
    inner = next((a for a in range(last) if strides[a] == 1 and wanted.shape[a] > 1), None)
    has_halo = any(axis.block != axis.step for axis in wanted.axes)
    if inner is None or has_halo or wanted.combiner is not None:
        return None
    order = tuple({inner: last, last: inner}.get(axis, axis) for axis in range(last + 1))
    shape, axes = tuple(wanted.shape[a] for a in order), tuple(wanted.axes[a] for a in order)
    arrival = replace(wanted, shape=shape, axes=axes)
    piece = Piece(simplify_chain(source.shape, (*views, Transpose(order))))
    codelet = transposed.Transpose(wanted.dtype, inner - last - 1)
    cycles = layout_traffic(target, (source,), (piece,), arrival).cycles
    cycles += target.launch_cycles + codelet.cycles(target, [arrival.block], [wanted.block])
    # The vertex may part two exchanges that would have shared a sync.
    direct = layout_traffic(target, (source,), (Piece(views),), wanted).cycles
    return Transposition(piece, arrival, codelet) if cycles + target.sync_cycles < direct else None
