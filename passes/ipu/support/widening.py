"""Builds a weight that is widened from quantised codes again, whole or in part."""

import math
from collections.abc import Sequence

from xdsl.ir import Operation

from ....dialects import ipu
from ....dialects.ipu import GraphBuilder, Tensor
from ....dialects.ipu.constants import stored_blob
from ....dialects.types import spec_of
from ....dialects.views import Broadcast, Reshape, Slice, Transpose
from .products import Positions, from_front, take_entries


def _is_stored(x: Tensor) -> bool:
    return isinstance(ipu.viewed_source(x.value)[0].owner, ipu.ConstantOp | ipu.ParameterOp)


def _operands(x: Tensor) -> list[Tensor]:
    op = x.value.owner
    assert isinstance(op, Operation)
    return list(map(x.builder.tensor, op.operands))


def _like(x: Tensor, operands: Sequence[Tensor]) -> Tensor:
    """The op that gives `x`, on other operands."""
    op = x.value.owner
    assert isinstance(op, ipu.IpuOp)
    return x.builder.op(type(op), *operands, **op.settings())


def widen_again(x: Tensor) -> Tensor:
    """The widened weight `x`, computed anew at its builder. Of a slice, only that is widened."""
    if _is_stored(x):
        return x
    operands = _operands(x)
    if isinstance(op := x.value.owner, ipu.ViewOp) and isinstance(cut := op.view, Slice):
        for axis, taken in enumerate(map(range, cut.starts, cut.stops, cut.steps)):
            is_part = taken.step == 1 and len(taken) < operands[0].shape[axis]
            if is_part and (part := widen_part(operands[0], axis, taken)) is not None:
                others = [*map(slice, cut.starts, cut.stops, cut.steps)]
                return part[(*others[:axis], slice(None), *others[axis + 1 :])]
    return _like(x, list(map(widen_again, operands)))


def widen_part(x: Tensor, axis: int, positions: Positions) -> Tensor | None:
    """Entries of the widened weight `x` along `axis`, computed from their own codes alone.

    None if a view on the way mixes that axis with others. The ops that were built are then dead.
    """
    op = x.value.owner
    stored = stored_blob(x.value)
    # A gather would copy the whole of a view that repeats its elements.
    repeats = isinstance(positions, Tensor) and stored is not None and stored.size < x.size
    if _is_stored(x) and not (repeats and isinstance(op, ipu.ViewOp)):
        return take_entries(x, axis, positions)
    if isinstance(op, ipu.ViewOp):
        part = _part_of_view(op, x.builder, axis, positions)
        return take_entries(x, axis, positions) if part is None and _is_stored(x) else part
    operands = _operands(x)
    if isinstance(op, ipu.UnpackOp):
        parts = [widen_part(operands[0], axis, positions) if axis < x.rank - 1 else None]
    else:
        parts = [_part_of_operand(y, x, axis, positions) for y in operands]
    found = [part for part in parts if part is not None]
    return _like(x, found) if len(found) == len(parts) else None


def _resized(shape: Sequence[int], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _count(positions: Positions) -> int:
    return len(positions) if isinstance(positions, range) else positions.size


def _part_of_operand(x: Tensor, result: Tensor, axis: int, positions: Positions) -> Tensor | None:
    """What those entries of `result` need of `x`, which broadcasts to it."""
    own = axis - (result.rank - x.rank)
    varies = own >= 0 and x.shape[own] == result.shape[axis]
    return widen_part(x, own, positions) if varies else widen_again(x)


def _part_of_view(
    op: ipu.ViewOp, graph: GraphBuilder, axis: int, positions: Positions
) -> Tensor | None:
    x, result = graph.tensor(op.input), graph.tensor(op.result)
    shape = _resized(result.shape, axis, _count(positions))
    match view := op.view:
        case Transpose(perm):
            part = widen_part(x, perm[axis], positions)
            return None if part is None else part.view(view)
        case Broadcast():
            part = _part_of_operand(x, result, axis, positions)
            return None if part is None else part.broadcast_to(shape)
        case Slice(starts, stops, steps) if steps[axis] == 1:
            if isinstance(positions, range):
                positions = range(starts[axis], stops[axis])[positions.start : positions.stop]
            elif x.shape[axis] != result.shape[axis]:
                positions = from_front(positions, result.shape[axis]) + starts[axis]
            part, others = widen_part(x, axis, positions), [*map(slice, starts, stops, steps)]
            others[axis] = slice(None)
            return None if part is None else part[tuple(others)]
        case Reshape():
            return _part_of_reshape(x, spec_of(op.result).shape, axis, positions)
        case _:
            return None


def _part_of_reshape(
    x: Tensor, shape: Sequence[int], axis: int, positions: Positions
) -> Tensor | None:
    """Entries of `x.reshape(*shape)`, if `axis` runs over whole entries of one axis of `x`.

    Where each of those is a block of several, the blocks are widened, and then cut.
    """
    before, extent = math.prod(shape[:axis]), shape[axis]
    own = max((a for a in range(x.rank) if math.prod(x.shape[:a]) == before), default=None)
    if own is None or extent % x.shape[own]:
        return None
    block = extent // x.shape[own]
    if isinstance(positions, range):
        blocks = range(positions.start // block, -(-positions.stop // block))
        if (part := widen_part(x, own, blocks)) is None:
            return None
        first = positions.start % block
        part = part.reshape(*_resized(shape, axis, len(blocks) * block))
        return take_entries(part, axis, range(first, first + len(positions)))
    if block == 1:
        part = widen_part(x, own, positions)
        return None if part is None else part.reshape(*_resized(shape, axis, positions.size))
    if positions.size >= x.shape[own]:  # as many blocks as there are
        return take_entries(widen_again(x).reshape(*shape), axis, positions)
    indices = from_front(positions, extent)
    if (part := widen_part(x, own, indices / block)) is None:
        return None
    part = part.reshape(before, indices.size, block, -1).moveaxis(1, 0)
    rows = x.builder.gather(part, indices % block, 2, batch_axes=1).moveaxis(0, 1)
    return rows.reshape(*_resized(shape, axis, indices.size))
