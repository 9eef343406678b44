"""Chooses how a product with packed weights is split over the tiles.

The codes are best read where they are stored. So the first reader of a weight decides its layout,
and a later one, such as another entry point, follows that unless moving the codes is cheaper.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..analysis.starts import step_cycles
from ..analysis.traffic import transfer_cycles
from ..codelets.conv import Work
from ..codelets.packed_product import PackedProduct
from ..dialects.ipu.plan import Plan
from ..dialects.ipu.product import Product
from ..target import Target
from ..target.dtypes import Shape
from .conv_planner import Cost, reduction_cost, with_splits
from .tiling.splitting import all_splits, block_for, cheapest

_NEARLY = 1.1
"""If no plan fits, one with this many times the least memory will do."""


@dataclass(frozen=True)
class PackedProblem:
    """A product to plan. Its input channels count whole blocks."""

    product: Product
    vertex: PackedProduct
    block: int
    block_bytes: int
    """The bytes of a block's codes, scale and zero point."""
    target: Target
    is_stored: bool
    """Whether the weights stay on the tiles, so that they can lie where they are read."""
    earlier: Plan | None = None
    """The plan of the weights' first reader."""


def _best_split(problem: PackedProblem, scheme: Plan, limit: float) -> tuple[Plan, Cost]:
    target, step = problem.target, problem.product.serial_part(scheme)
    vertex = replace(problem.vertex, engine=scheme.vertex == "1x1")
    sizes, parts = all_splits(step.extents, (1,) * 4, target.tiles)
    groups, rows, blocks, outputs = sizes
    work = Work(groups, rows, (), blocks * problem.block, outputs)

    x_run = work.inputs * step.dtype.itemsize
    x_bytes, weight_bytes = groups * rows * x_run, groups * outputs * blocks * problem.block_bytes
    stays = (parts[1] == 1) & problem.is_stored
    if (home := problem.earlier) is not None:
        stays &= np.equal(parts.T, home.splits).all(1)
    cycles = step_cycles(target, parts.prod(0), np.maximum(parts[1], parts[3]))
    cycles += transfer_cycles(target, x_bytes, x_run, parts[3] % 2 == 0)
    cycles += target.launch_cycles + vertex.estimate(target, work, problem.block)
    reduction = reduction_cost(target, step, work, parts[2])
    cycles += (parts[2] > 1) * reduction.cycles
    moving = transfer_cycles(target, weight_bytes, blocks * problem.block_bytes)
    cycles = cycles * scheme.serial + ~stays * moving

    fair_share = step.groups * step.inputs * step.outputs * problem.block_bytes / target.tiles
    memory = groups * rows * outputs * step.partials.itemsize + weight_bytes - stays * fair_share
    memory += np.maximum(x_bytes, (parts[2] > 1) * reduction.temporary_bytes)
    best = cheapest(cycles, memory, limit)
    return with_splits(scheme, parts[:, best]), Cost(cycles[best], memory[best])


def _serial_counts(rows: int) -> Iterator[int]:
    """Yields 1, 2, 4 and so on, each lowered until no iteration is only padding."""
    for power in range(rows.bit_length() + 1):
        yield math.ceil(rows / block_for(rows, 1 << power))


@lru_cache(maxsize=1024)
def best_packed_plan(problem: PackedProblem, memory_share: float) -> Plan:
    """The fastest plan whose temporaries fit in `memory_share` of a tile, or else a small one."""
    limit, found = memory_share * problem.target.tile_bytes, list[tuple[Plan, Cost]]()
    for serial in _serial_counts(problem.product.batch):
        schemes = (Plan(method, serial=serial, serial_axis="rows") for method in ("hmac", "1x1"))
        found += [_best_split(problem, scheme, limit) for scheme in schemes]
        if found[-1][1].temporary_bytes <= limit:
            break
    cycles, memory = np.array([cost for _, cost in found]).T
    return found[cheapest(cycles, memory, max(limit, _NEARLY * memory.min()))][0]


def packed_blocks(product: Product, plan: Plan) -> Shape:
    """A tile's share of the groups, the rows, the blocks and the output channels."""
    return tuple(map(block_for, product.serial_part(plan).extents, plan.splits))
