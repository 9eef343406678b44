"""Chooses the stages in which partial results on many tiles are brought together and combined.

A stage is an exchange and a vertex. One stage that joins 1,024 partials has a tile take 1,024
messages and add them in turn. In two, 32 tiles each join 32, and one tile joins their results.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...codelets.reduction import Extremes, Reduce
from ...dialects.types import Spec
from ...dialects.vertex import Axis, Layout
from ...dialects.vertex.signatures import result_layouts
from ...target import Target
from ...target.dtypes import FLOAT32, DType, Shape, compute_dtype
from ...utils.memo import memoised
from .costs import move_cycles, vertex_cycles
from .splitting import MIN_TILE_BYTES, block_for, spread

STAGED_DEPTH = 16
"""From this many partials a result, two stages are weighed against one. PopLibs takes two."""
DEEP = 125
"""From this many, PopLibs takes three stages. One is ruled out, as each message takes code."""
_VECTORS = (0, 1, 4)
"""The choices for the least that a tile takes of each partial, in vectors."""


class Stage(NamedTuple):
    """A layout into which partials are moved, and the vertex that then combines those of a tile."""

    gathered: Layout
    codelet: Reduce | Extremes


class ReductionPlan(NamedTuple):
    """The stages of a reduction over tiles, and their estimated cycles."""

    stages: tuple[Stage, ...]
    cycles: float


@memoised
def plan_reduction(target: Target, partials: Layout, dtype: DType) -> ReductionPlan:
    """The fastest way to combine `partials` into results of `dtype`. With none, it has no stage."""
    if partials.combiner is None:
        return ReductionPlan((), 0)
    depth = _depth(partials)
    counts = (2, 3) if depth >= DEEP else (1, 2) if depth >= STAGED_DEPTH else (1,)
    plans = (_in_stages(target, partials, dtype, count) for count in counts)
    return min(plans, key=lambda plan: plan.cycles)


def _in_stages(target: Target, partials: Layout, dtype: DType, count: int) -> ReductionPlan:
    """The plan in which each of `count` stages joins about as many partials as the others."""
    stages, total = list[Stage](), 0.0
    while partials.combiner is not None:
        depth = _depth(partials)
        fan = math.ceil(depth ** (1 / max(count - len(stages), 1)))
        blocks = _blocks(partials, fan)
        if math.prod(_groups(partials, blocks)) > target.tiles:  # a list of tiles may repeat them
            blocks = partials.shape
        codelet = _codelet(partials, dtype, is_last=blocks == partials.shape)
        copies = 2 if isinstance(codelet, Extremes) else 1
        costs = {
            layout: move_cycles(target, partials, layout)
            + vertex_cycles(target, codelet, *[layout] * copies)
            for layout in _gatherings(target, partials, blocks)
        }
        gathered = min(costs, key=costs.__getitem__)
        stages.append(Stage(gathered, codelet))
        total += costs[gathered]
        partials = result_layouts(codelet, [gathered] * copies)[0]
    return ReductionPlan(tuple(stages), total)


def _partial_axes(layout: Layout) -> Shape:
    return tuple(number for number, axis in enumerate(layout.axes) if axis.partial)


def _depth(layout: Layout) -> int:
    """The number of partials that each result has."""
    return math.prod(layout.shape[axis] for axis in _partial_axes(layout))


def _blocks(partials: Layout, fan: int) -> Shape:
    """The shape of `partials`, with its partial axes cut down to about `fan` entries in all."""
    blocks, left = list(partials.shape), float(fan)
    for axis in reversed(_partial_axes(partials)):
        blocks[axis] = block_for(blocks[axis], max(round(blocks[axis] / max(left, 1)), 1))
        left /= blocks[axis]
    return tuple(blocks)


def _groups(partials: Layout, blocks: Shape) -> list[int]:
    return [-(-n // max(block, 1)) for n, block in zip(partials.shape, blocks, strict=True)]


def _codelet(partials: Layout, dtype: DType, is_last: bool) -> Reduce | Extremes:
    """The vertex of a stage. A sum or a product of narrow floats rounds only in the last."""
    axes = tuple(number - len(partials.shape) for number in _partial_axes(partials))
    assert partials.combiner is not None
    if partials.combiner == "extremes":
        assert dtype == FLOAT32
        return Extremes(axes)
    rounds = partials.combiner in ("add", "mul")
    between = compute_dtype(partials.dtype) if rounds else partials.dtype
    return Reduce(partials.combiner, partials.dtype, dtype if is_last else between, axes)


def _gatherings(target: Target, partials: Layout, blocks: Shape) -> Iterator[Layout]:
    """Even layouts of `partials`, in which each tile has `blocks` along the partial axes."""
    joined, groups = _partial_axes(partials), _groups(partials, blocks)
    tiles = target.tiles // math.prod(groups[axis] for axis in joined)
    fan = math.prod(blocks[axis] for axis in joined)
    least = {max(MIN_TILE_BYTES, fan * count * target.vector_bytes) for count in _VECTORS}
    for size in sorted(least):
        group = spread(Spec(blocks, partials.dtype), tiles, joined, size)
        axes = [Axis(a, block, block, a in joined) for a, block in enumerate(group.block)]
        layout = Layout.split(partials.spec, axes, _groups(partials, group.block))
        yield replace(layout, combiner=partials.combiner)
