"""Chooses how a convolution or a matrix product is split over the tiles.

A *scheme* is a plan without its split over the tiles: a choice of vertex, of transforms of the
operands, and of a number of serial iterations. All the splits of one scheme are costed at once, as
arrays.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import numpy as np

from ..analysis.starts import step_cycles
from ..analysis.traffic import transfer_cycles
from ..codelets.base import vector_width
from ..codelets.conv import ConvPartial, ExpandKernel, Work
from ..codelets.conv.amp import max_units
from ..codelets.conv.base import select
from ..codelets.reduction import column_sum_cycles
from ..codelets.transposed import Transpose
from ..dialects.ipu.plan import Method, Plan, SerialAxis
from ..dialects.ipu.product import Product
from ..target import Target
from ..target.dtypes import Array, DType, Shape, compute_dtype
from .tiling.reduction_plan import DEEP, STAGED_DEPTH
from .tiling.splitting import MIN_TILE_BYTES, all_splits, block_for, cheapest, halo_blocks

_SERIAL_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024)
_NEARLY = 1.1
"""If no plan fits, one with this many times the least memory will do."""
_CYCLES_PER_EXCESS_BYTE = 0.125
"""What a plan must save for each byte of a weight that a tile stores beyond an even share."""
_FEW_CHANNELS = 16
"""Fewer input channels than this leave the matrix engine idle, unless the kernel is expanded."""


@dataclass(frozen=True)
class Problem:
    """A product to plan, with all that its plan depends on. Equal problems are planned once."""

    product: Product
    target: Target
    lhs_is_weight: bool = False
    rhs_is_weight: bool = False
    rhs_is_table: bool = False
    """Whether a gather reads the right operand too. It can then be stored only to be streamed."""
    rhs_written: SerialAxis | None = None
    """The axis at whose positions a run writes the right operand in place, as it does a cache."""


class Cost(NamedTuple):
    """A plan's estimated cost on the busiest tile: numbers for one plan, or arrays for many."""

    cycles: Any
    temporary_bytes: Any


def grains_of(product: Product, plan: Plan, vertex: ConvPartial) -> Shape:
    """For each of `product.extents`, the number that a tile's block must be a multiple of.

    If the plan expands the kernel, the input channels are not split: they are padded after the
    expansion.
    """
    groups, inputs, outputs = vertex.grains
    return (
        groups,
        1,
        *(1 for _ in product.field),
        product.inputs if plan.expand else inputs,
        outputs,
    )


def blocks_of(product: Product, plan: Plan, vertex: ConvPartial) -> list[int]:
    """The size of a tile's block along each of `product.extents`."""
    return list(map(block_for, product.extents, plan.splits, grains_of(product, plan, vertex)))


def schemes(problem: Problem) -> Iterator[Plan]:
    """The choices of vertex and transforms that suit the problem, as plans that split nothing."""
    product, target = problem.product, problem.target
    flatten = bool(product.field) and product.taps == 1
    swaps = [False]
    if flatten or not product.field:
        # The vertices hold one operand and stream the other. Streaming a weight pays for few rows.
        swaps = [True] if problem.lhs_is_weight and not problem.rhs_is_weight else [False, True]
        if problem.rhs_written and product.batch <= product.inputs:
            # The written axis must not be the innermost, or a row goes in element by element.
            # With more rows, the cache is cheaper to transpose than the result.
            swaps = [problem.rhs_written == "outputs"]
    expansions = [False, True] if product.taps > 1 and product.inputs < _FEW_CHANNELS else [False]
    for method in get_args(Method):
        narrower = (
            method in ("1x1", "nx1") and max_units(target, product.dtype, product.partials) > 8
        )
        for swap in swaps:
            for expand in expansions:
                if method == "nx1" and (expand or product.taps == 1):
                    continue
                for units in (0, 8) if narrower else (0,):
                    field = () if flatten else (1,) * len(product.field)
                    scheme = Plan(method, units, swap, expand, flatten, field=field)
                    try:
                        product.vertex(scheme, target)
                    except ValueError:
                        continue
                    yield scheme


def candidates(problem: Problem, scheme: Plan) -> tuple[Array, Cost]:
    """All splits of `scheme` over the tiles, and their costs. Each column is a `Plan.splits`."""
    step, vertex = (
        problem.product.serial_part(scheme),
        problem.product.vertex(scheme, problem.target),
    )
    splits = all_splits(step.extents, grains_of(step, scheme, vertex), problem.target.tiles)
    return splits.parts, _cost(problem, scheme, list(splits.blocks), list(splits.parts))


def with_splits(scheme: Plan, splits: Array) -> Plan:
    """The plan that splits `scheme` as one column of `candidates` says."""
    groups, batch, *field, inputs, outputs = map(int, splits)
    return replace(
        scheme, groups=groups, batch=batch, field=tuple(field), inputs=inputs, outputs=outputs
    )


def plan_cost(problem: Problem, plan: Plan) -> Cost:
    """The estimated cycles and temporary memory of one plan."""
    step, vertex = problem.product.serial_part(plan), problem.product.vertex(plan, problem.target)
    blocks = blocks_of(step, plan, vertex)
    parts = [-(-extent // block) for extent, block in zip(step.extents, blocks, strict=True)]
    return Cost(*map(math.ceil, _cost(problem, plan, blocks, parts)))


@lru_cache(maxsize=1024)
def best_plan(problem: Problem, memory_share: float) -> Plan:
    """The fastest plan whose temporaries fit in `memory_share` of a tile.

    If none fits, it is the fastest of those that come close to the least memory.
    """
    limit = memory_share * problem.target.tile_bytes
    found: list[tuple[Plan, Cost]] = []

    def fastest() -> float:
        return min((c.cycles for _, c in found if c.temporary_bytes <= limit), default=math.inf)

    def attempt(scheme: Plan) -> bool:
        splits, (cycles, memory) = _frontier(problem, scheme)
        best = cheapest(cycles, memory, limit)
        found.append((with_splits(scheme, splits[:, best]), Cost(cycles[best], memory[best])))
        return memory[best] <= limit

    def search(enough: Callable[[], float]) -> None:
        """Tries each scheme, and those of its serial forms that might take only `enough` bytes."""
        for bound, scheme in bounds:
            if bound >= fastest() or attempt(scheme):
                continue
            whole = found[-1][1].temporary_bytes
            for axis in get_args(SerialAxis):
                total = whole  # n iterations take no less than an nth of the memory
                for serial in _serial_schemes(problem, scheme, axis):
                    if max(total / serial.serial / _NEARLY, _min_bytes(problem, serial)) > enough():
                        continue
                    if attempt(serial) or found[-1][1].cycles >= fastest():
                        break
                    total = found[-1][1].temporary_bytes * serial.serial

    bounds = sorted(((_min_cycles(problem, s), s) for s in schemes(problem)), key=lambda b: b[0])
    search(lambda: limit)
    if fastest() == math.inf:
        search(lambda: _NEARLY * min(cost.temporary_bytes for _, cost in found))
    cycles, memory = np.array([cost for _, cost in found]).T
    # When nothing fits, a few more bytes are better than many more iterations.
    return found[
        cheapest(cycles, memory, max(limit, 0 if fastest() < math.inf else _NEARLY * memory.min()))
    ][0]


@lru_cache(maxsize=16384)
def _frontier(problem: Problem, scheme: Plan) -> tuple[Array, Cost]:
    """The `candidates` that are the best for some memory share, so that a retry costs none anew."""
    splits, (cycles, memory) = candidates(problem, scheme)
    near = np.flatnonzero((memory <= memory[cycles.argmin()]) & (cycles <= cycles[memory.argmin()]))
    order = near[np.argsort(cycles[near], kind="stable")]
    is_smaller = np.diff(np.minimum.accumulate(memory[order]), prepend=np.inf) < 0
    return splits[:, (kept := order[is_smaller])], Cost(cycles[kept], memory[kept])


def _min_bytes(problem: Problem, scheme: Plan) -> float:
    """A lower bound for the temporaries of any split of a serial scheme."""
    step, tiles = problem.product.serial_part(scheme), problem.target.tiles
    results = step.groups * step.batch * math.prod(step.field) * step.outputs
    x_bytes = math.prod(step.window.input_field(step.field)) * step.batch * step.groups
    x_bytes *= step.inputs * step.dtype.itemsize
    copies = 0 if scheme.serial_axis == "outputs" else scheme.serial
    return (results * step.dtype.itemsize + x_bytes * (1 + copies)) / tiles


def _serial_schemes(problem: Problem, scheme: Plan, axis: SerialAxis) -> Iterator[Plan]:
    """`scheme` with ever more serial iterations along `axis`."""
    product = problem.product.transformed(scheme)
    extent = product.batch if axis == "rows" else getattr(product, axis)
    counts = {-(-extent // block_for(extent, count)) for count in _SERIAL_COUNTS} - {1}
    return (replace(scheme, serial=count, serial_axis=axis) for count in sorted(counts))


def _work(product: Product, scheme: Plan, vertex: ConvPartial, blocks: list[Any]) -> Work:
    """What one tile computes, given its block along each axis."""
    groups, batch, *field, inputs, outputs = blocks
    if scheme.expand:
        inputs = block_for(product.inputs * product.taps, 1, vertex.grains.inputs)
    return Work(groups, batch, tuple(field), inputs, outputs)


def _min_cycles(problem: Problem, scheme: Plan) -> float:
    """A lower bound for any split of `scheme`: one tile's time for it all, divided by the tiles."""
    step, vertex = (
        problem.product.serial_part(scheme),
        problem.product.vertex(scheme, problem.target),
    )
    whole = _work(step, scheme, vertex, blocks_of(step, scheme, vertex))
    return float(vertex.estimate(problem.target, whole)) / problem.target.tiles


def _cost(problem: Problem, scheme: Plan, blocks: list[Any], parts: list[Any]) -> Cost:
    """The cost of cutting each axis into `parts` of size `blocks`, which are numbers or arrays."""
    target, step = problem.target, problem.product.serial_part(scheme)
    vertex = problem.product.vertex(scheme, target)
    work, size = _work(step, scheme, vertex, blocks), step.dtype.itemsize
    rows_split, inputs_split, outputs_split = math.prod(parts[1:-2]), parts[-2], parts[-1]
    held_is_weight = problem.lhs_is_weight if scheme.swap else problem.rhs_is_weight

    x_bytes = (
        math.prod(halo_blocks(step.window, work.field))
        * work.batch
        * work.groups
        * blocks[-2]
        * size
    )
    x_run = blocks[-2] * size * select(inputs_split == 1, work.groups, 1)
    taps = 1 if scheme.expand else step.taps
    w_bytes = work.groups * taps * work.inputs * work.outputs * size
    w_run = work.outputs * size * select(outputs_split == 1, work.inputs, 1)
    w_stays = (rows_split == 1) & held_is_weight
    streams_weight = scheme.swap and (problem.rhs_is_weight or problem.rhs_is_table)
    x_stays = (outputs_split == 1) & (streams_weight and scheme.serial == 1)
    paired = outputs_split % 2 == 0
    x_cycles = transfer_cycles(target, x_bytes, x_run, paired)
    w_cycles = transfer_cycles(target, w_bytes, w_run)
    if scheme.swap and not held_is_weight:
        columns = np.minimum(work.outputs, step.outputs)
        w_cycles = _transposing_cycles(problem, work.groups, work.inputs, columns)
        if not streams_weight:
            x_cycles = transfer_cycles(target, x_bytes, size, paired)
    tiles = parts[0] * rows_split * inputs_split * outputs_split
    cycles = step_cycles(target, tiles, np.maximum(rows_split, outputs_split))
    cycles = cycles + select(x_stays, 0, x_cycles) + select(w_stays, 0, w_cycles)
    if streams_weight and step.outputs > 1:
        cycles = cycles + _transposed_result_cycles(problem)
    # A weight that needs no exchange is stored in this layout, so only its padding is extra.
    fair_share = step.groups * step.taps * step.inputs * step.outputs * size / target.tiles
    operand_bytes = x_bytes + select(w_stays, (w_bytes - fair_share) * scheme.serial, w_bytes)
    streamed_share = step.groups * step.batch * step.inputs * size / target.tiles
    operand_bytes = operand_bytes - x_stays * streamed_share
    # A small product starts sooner on fewer tiles, but a model's weights would pile up on them.
    excess = w_stays * (w_bytes - fair_share) + x_stays * (x_bytes - streamed_share)
    cycles = cycles + excess * _CYCLES_PER_EXCESS_BYTE

    if scheme.expand:
        elements = work.positions * work.groups * work.inputs
        cycles = cycles + target.launch_cycles + ExpandKernel.estimate(elements)
        operand_bytes = operand_bytes + elements * size
    cycles = cycles + target.launch_cycles + vertex.estimate(target, work)

    results = work.positions * work.groups * work.outputs
    result_bytes = results * step.result_dtype.itemsize
    partial_bytes = results * vertex.partials.itemsize
    reduction = reduction_cost(target, step, work, inputs_split)
    cast = (vertex.partials != step.result_dtype) * (272 + results / 2)
    cycles = cycles + select(inputs_split > 1, reduction.cycles, cast)
    after = select(inputs_split > 1, reduction.temporary_bytes, result_bytes * (cast > 0))
    memory = partial_bytes + np.maximum(operand_bytes, after)
    if scheme.serial == 1:
        return Cost(cycles, memory)

    # Each iteration slices an operand and stores a result. Sliced activations are a second copy.
    slices = {"rows": 1, "inputs": 1 + (not held_is_weight), "outputs": int(not held_is_weight)}
    x_share = (
        math.prod(step.window.input_field(step.field)) * step.batch * step.groups * step.inputs
    )
    sliced = fair_share if scheme.serial_axis == "outputs" else x_share * size / target.tiles
    copies = slices[scheme.serial_axis] * sliced
    stored = result_bytes / inputs_split
    cycles = cycles + 1500 + (sliced + stored + copies) / 4
    weight_slice_bytes = select(w_stays & (scheme.serial_axis != "rows"), w_bytes, 0)
    return Cost(cycles * scheme.serial, memory + weight_slice_bytes + copies * scheme.serial)


def _transposing_cycles(problem: Problem, groups: Any, rows: Any, columns: Any) -> Any:
    """The cycles to bring each tile matrices that lie transposed, by the faster of the two ways."""
    target, dtype = problem.target, problem.product.dtype
    block_bytes = groups * rows * columns * dtype.itemsize
    on_tile = target.launch_cycles + Transpose.estimate(target, dtype, groups, rows, columns)
    return np.minimum(
        transfer_cycles(target, block_bytes, dtype.itemsize),
        transfer_cycles(target, block_bytes, rows * dtype.itemsize) + on_tile,
    )


def _transposed_result_cycles(problem: Problem) -> float:
    """What the readers of a result are taken to lose if it is transposed: two more exchanges."""
    product, target = problem.product, problem.target
    elements = product.groups * product.batch * math.prod(product.field) * product.outputs
    size = product.dtype.itemsize
    return 2 * (target.sync_cycles + transfer_cycles(target, elements * size / target.tiles, size))


def reduction_cost(target: Target, step: Product, work: Work, depth: Any) -> Cost:
    """The cost of summing `depth` partials for each result, as `plan_reduction` will do it."""
    total = step.groups * step.batch * math.prod(step.field) * step.outputs
    outputs = np.minimum(work.outputs, step.outputs)  # padding is not sent
    fixed, columns, fan = _reductions(target, step.partials, total).take(depth, 1, mode="clip")
    size = step.partials.itemsize
    gathered = fan * columns * size
    busiest = np.maximum(gathered, work.positions * work.groups * outputs * size)
    moving = transfer_cycles(target, busiest, np.minimum(columns, outputs) * size)
    return Cost(fixed + moving, gathered)


@lru_cache(maxsize=256)
def _reductions(target: Target, dtype: DType, total: int) -> Array:
    """For each depth, how the partials of `total` results are summed, in one stage or in two.

    The rows are the cycles apart from the first exchange's bytes, which depend on the senders, and
    the columns and the partials of each that a tile receives in it.
    """

    def stage(dtype: DType, fan: Array, results: Any) -> tuple[Array, Array, Array]:
        least = np.maximum(
            -(-MIN_TILE_BYTES // (dtype.itemsize * fan)), vector_width(target, dtype)
        )
        columns = np.maximum(-(-results // target.tiles), np.minimum(least, total))
        cycles = step_cycles(target, -(-results // columns)) + target.launch_cycles
        cycles += column_sum_cycles(target, dtype, fan, columns)
        run = columns * dtype.itemsize
        return cycles, columns, transfer_cycles(target, fan * run, run)

    depth = np.maximum(np.arange(target.tiles + 1), 1)
    fan = np.ceil(np.sqrt(depth)).astype(np.int64)
    groups = -(-depth // fan)
    alone, columns, moving = stage(dtype, depth, total)
    first, first_columns, first_moving = stage(dtype, fan, total * groups)
    second, _, second_moving = stage(compute_dtype(dtype), groups, total)
    both = first + second + second_moving
    pays = (depth >= STAGED_DEPTH) & (both + first_moving < alone + moving)
    return np.where(pays | (depth >= DEEP), [both, first_columns, fan], [alone, columns, depth])
