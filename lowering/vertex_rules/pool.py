"""The vertex rule for pools. Each tile gets a block of the output, and the input under it."""

import math
from functools import lru_cache

from ...analysis.traffic import transfer_cycles
from ...codelets.reduction import Pool
from ...dialects import ipu
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import Layout
from ...dialects.views import Slice, Transpose
from ...target import Target
from ...target.dtypes import Shape
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.splitting import all_splits, cheapest, grid_axes, halo_axes, halo_blocks


@lru_cache(maxsize=256)
def plan_pool(pool: Pool, extents: Shape, target: Target, memory_limit: float) -> Layout:
    """The fastest layout of a pool's input, for a result whose `extents` are `[N, *field, C]`."""
    blocks = all_splits(extents, (1,) * len(extents), target.tiles).blocks
    batch, *field, channels = blocks
    size, positions = pool.dtype.itemsize, batch * math.prod(field)
    received = batch * math.prod(halo_blocks(pool.window, field)) * channels * size
    cycles = transfer_cycles(target, received, channels * size) + pool.estimate(
        target, positions, channels
    )
    best = cheapest(cycles, received + positions * channels * size, memory_limit)
    (batch, *field, channels), grid = grid_axes(extents, blocks[:, best].tolist())
    shape = (extents[0], *pool.window.input_field(extents[1:-1]), extents[-1])
    axes = [batch, *halo_axes(pool.window, field, grid), channels]
    return Layout.split(Spec(shape, pool.dtype), axes, grid)


@lowers(ipu.PoolOp)
def lower_pool(emit: Emitter, op: ipu.PoolOp) -> LazyTensor:
    shape, dtype = spec_of(op.result)
    pool = Pool("max" if op.combiner.data == "max" else "add", dtype, op.window)
    channels_last = Transpose((0, *range(2, len(shape)), 1))
    layout = plan_pool(pool, channels_last.shape_after(shape), emit.target, emit.memory_limit)
    needed = Slice((0,) * len(shape), layout.shape, (1,) * len(shape))
    operand = emit.place(emit.view(emit[op.input], channels_last, needed), layout)
    return emit.view(LazyTensor.of(emit.run(pool, operand)), channels_last.inverse(shape))
