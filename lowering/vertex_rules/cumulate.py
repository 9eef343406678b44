"""The vertex rule for running totals.

A short row is scanned on one tile. A long one is scanned in chunks, and then over the chunks'
totals.
"""

import math
from functools import partial

import numpy as np

from ...codelets.combiners import Combiner, identity
from ...codelets.elementwise import Cast, Map
from ...codelets.sorting import Cumulate
from ...dialects.ipu.sorting import CumulateOp
from ...dialects.views import Reshape
from ...target.dtypes import BOOL, DType, compute_dtype
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from .gather import chunked, slice_axis
from .reduction import row_layout
from .working_layout import elementwise

_SHORT_ROW = 1024
"""The longest row, in elements, that one tile scans sooner than two levels of chunks would."""
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


@lowers(CumulateOp)
def lower_cumulate(emit: Emitter, op: CumulateOp) -> LazyTensor:
    x, axis = emit[op.input], op.axis.data
    return x if x.shape[axis] == 1 else _scan(emit, x, axis, op.combines_with)


def _cast(emit: Emitter, x: LazyTensor, dtype: DType) -> LazyTensor:
    cast = partial(emit.run, Cast(x.spec.dtype, dtype))
    return x if x.spec.dtype == dtype else elementwise(emit, [x], x.shape, cast)


def _scan_on_tiles(emit: Emitter, x: LazyTensor, axis: int, combiner: Combiner) -> LazyTensor:
    working, from_end = row_layout(emit, x, axis)
    codelet = Cumulate(combiner, x.spec.dtype, from_end)
    return working.wrap_result(emit, emit.run(codelet, working.place_operand(emit, x)))


def _scan(emit: Emitter, x: LazyTensor, axis: int, combiner: Combiner) -> LazyTensor:
    extent, wide = x.shape[axis], compute_dtype(x.spec.dtype)
    longest = max(int(emit.memory_limit) // (4 * wide.itemsize), 2)
    if math.prod(x.shape) // extent < emit.target.tiles // 2:
        longest = min(longest, _SHORT_ROW)
    if extent <= longest:
        return _scan_on_tiles(emit, x, axis, combiner)
    count = max(-(-extent // longest), math.isqrt(extent))
    count = -(-extent // -(-extent // count))
    chunks = chunked(emit, _cast(emit, x, wide), axis, count, fill=0)
    within, size = _scan_on_tiles(emit, chunks, axis + 1, combiner), chunks.shape[axis + 1]
    totals = slice_axis(emit, within, axis + 1, size - 1, size)
    so_far = slice_axis(emit, _scan(emit, totals, axis, combiner), axis, 0, count - 1)
    offset = [int(number == axis) for number in range(len(totals.shape))]
    parts = tuple(so_far.shifted(offset, [1] * len(offset)))
    before = LazyTensor(totals.spec, parts, np.array(identity(combiner, wide), wide))
    join = partial(
        emit.run, Map(_ON_BOOLS[combiner] if wide == BOOL else combiner, wide), inplace=0
    )
    joined = _cast(emit, elementwise(emit, [within, before], within.shape, join), x.spec.dtype)
    flat = Reshape((*x.shape[:axis], count * size, *x.shape[axis + 1 :]))
    return slice_axis(emit, emit.view(joined, flat), axis, 0, extent)
