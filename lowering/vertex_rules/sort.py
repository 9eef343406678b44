"""The vertex rule for sorts. A row is sorted on one tile, or in chunks that are then joined."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...codelets.elementwise import Iota
from ...codelets.sorting import NO_POSITION, Sort
from ...dialects.ipu.sorting import SortOp
from ...dialects.types import Spec, spec_of
from ...dialects.views import Broadcast, Flip, Reshape, Transpose, View
from ...target.dtypes import INT32
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.sort_plan import SortPlan, plan_sort
from ..tiling.splitting import spread
from .gather import chunked, moving_axis, slice_axis


@dataclass(frozen=True)
class _Rows:
    """The rows being sorted: a pair of values and their positions, which move together."""

    emit: Emitter
    descending: bool
    pair: tuple[LazyTensor, ...]

    @property
    def length(self) -> int:
        return self.pair[0].shape[-1]

    def view(self, *chain: View) -> "_Rows":
        return replace(self, pair=tuple(self.emit.view(x, *chain) for x in self.pair))

    def reshape(self, *inner: int) -> "_Rows":
        """The rows reshaped to `[-1, *inner]`."""
        return self.view(Reshape((math.prod(self.pair[0].shape) // math.prod(inner), *inner)))

    def chunked(self, count: int) -> "_Rows":
        """Each row cut into `count` padded chunks."""
        fills = zip(self.pair, (0, NO_POSITION), strict=True)
        return replace(self, pair=tuple(chunked(self.emit, x, 1, count, fill) for x, fill in fills))

    def sorted(self, count: int | None = None, merges: bool = False) -> "_Rows":
        """The first `count` elements of each row in order. Each row is sorted on one tile."""
        emit, values = self.emit, self.pair[0]
        layout = spread(values.spec, emit.target.tiles, (len(values.shape) - 1,), min_bytes=1)
        codelet = Sort(
            layout.dtype, min(count or self.length, self.length), self.descending, merges
        )
        operands = (emit.place(x, layout.broadcasting(x.spec)) for x in self.pair)
        return replace(self, pair=tuple(map(LazyTensor.of, emit.run_all(codelet, *operands))))

    def mirrored(self) -> "_Rows":
        """Rows of `[groups, 2, chunks, elements]` with the chunks of each second half reversed."""

        def mirror(x: LazyTensor) -> LazyTensor:
            low = slice_axis(self.emit, x, 1, 0, 1)
            high = self.emit.view(slice_axis(self.emit, x, 1, 1, 2), Flip((2,)))
            return LazyTensor(x.spec, (*low.parts, *high.shifted((0, 1, 0, 0), (1,) * 4)))

        return replace(self, pair=tuple(map(mirror, self.pair)))

    def merged_halves(self) -> "_Rows":
        """Rows of `[groups, 2, chunks, elements]` with facing chunks merged, then split again."""
        _, _, chunks, size = self.pair[0].shape
        swap = Transpose((0, 2, 1, 3))
        merged = self.view(swap).reshape(chunks, 2 * size).sorted(merges=True)
        return merged.reshape(chunks, 2, size).view(swap)


def _tree(rows: _Rows, plan: SortPlan, count: int) -> _Rows:
    """The first `count` of each row, by a tree in which each level keeps only so many."""
    rows = rows.chunked(plan.fan**plan.depth)
    rows = rows.reshape(rows.length).sorted(count)
    for _ in range(plan.depth):
        rows = rows.reshape(plan.fan * rows.length).sorted(count, merges=plan.fan == 2)
    return rows


def _bitonic(rows: _Rows, merges: int) -> _Rows:
    """`rows` padded and sorted by Batcher's bitonic network, with sorted chunks as its elements."""
    rows = rows.chunked(1 << merges).sorted()
    size = rows.length
    for merge in range(merges):
        rows = rows.reshape(2, 1 << merge, size).mirrored().merged_halves().mirrored()
        for level in reversed(range(merge)):
            rows = rows.reshape(2, 1 << level, size).merged_halves()
    return rows.reshape(size << merges)


@lowers(SortOp)
def lower_sort(emit: Emitter, op: SortOp) -> list[LazyTensor]:
    x, axis, specs = emit[op.input], op.axis.data, [spec_of(result) for result in op.results]
    if not math.prod(specs[0].shape):
        return [LazyTensor(spec, fill=np.zeros((), spec.dtype)) for spec in specs]
    extent, count, last = x.shape[axis], specs[0].shape[axis], len(x.shape) - 1
    to_back, flat = moving_axis(last + 1, axis, last), (math.prod(x.shape) // extent, extent)
    positions = LazyTensor.of(emit.generate(Iota(), emit.spread(Spec((extent,), INT32))))
    pair = emit.view(x, to_back, Reshape(flat)), emit.view(positions, Broadcast(flat))
    rows = _Rows(emit, op.descending.data, pair)
    # A tile holds the operands and the results, and two rows of each where they spread unevenly.
    longest = max(int(emit.memory_limit) // (4 * (x.spec.dtype.itemsize + INT32.itemsize)), 2)
    plan = plan_sort(emit.target, x.spec.dtype, *flat, count, longest)
    rows = _bitonic(rows, plan.depth) if plan.is_bitonic else _tree(rows, plan, count)
    back = Reshape(to_back.shape_after(specs[0].shape)), moving_axis(last + 1, last, axis)
    return [emit.view(slice_axis(emit, result, 1, 0, count), *back) for result in rows.pair]
