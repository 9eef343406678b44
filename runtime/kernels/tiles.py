"""The call that computes a product in tiles: their shape, the weights' panels, and the tasks."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ...target.dtypes import INT64, Array, DType
from .calls import (
    MIN_TASKS,
    TASK_WORK,
    Arguments,
    Call,
    bind_epilogue,
    bind_rounding,
    ceil_div,
    lanes_for,
)
from .code.machine import Machine
from .code.products import INT8, End, FinishTile, TileProduct, input_dtype, steps_at_once
from .steps import Product, Rounding, Step
from .tensors import Tensor, require

_MAX_HEIGHT, _MAX_VECTORS = 7, 8
_BUSY = 8
"""How many independent sums keep two multipliers with a latency of four cycles busy."""
_PART = 1024
"""The most products that are added one after another, which bounds the rounding error."""
_SHARES = 4
"""Into how many ranges the panels are cut, of which each thread is dealt its own."""
_NEAR_BYTES, _FAR_BYTES = 16 << 10, 256 << 10
"""How much of one operand can stay in the first and the second level of the cache."""
_STREAMED_BYTES = 1 << 20
"""How many rows may pass a panel. They are read so slowly that any level of the cache will do."""
_SHALLOW = 128
"""At no more depth than this, storing the result takes much of the time."""


class Tile(NamedTuple):
    """The sums that are kept in registers: `height` rows of `vectors` vectors."""

    height: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


@cache
def tile_for(rows: int, columns: int, dtype: DType, machine: Machine, packs: bool) -> Tile:
    """Returns the tile that covers a product in the fewest cycles.

    If the weights are packed, the tile may be wider than they are, by less than a vector.
    """
    # A product of wider integers than bytes takes a register on its way to the sum.
    lanes, spare = lanes_for(columns, machine.lanes), 1 if dtype.kind == "f" or dtype == INT8 else 2
    most = ceil_div(columns, lanes) if packs else columns // lanes
    tiles = [
        Tile(height, vectors, lanes)
        for vectors in range(1, min(most, _MAX_VECTORS) + 1)
        for height in range(min(rows, _MAX_HEIGHT), 0, -1)
        if (height + (height > 1)) * vectors + spare <= machine.registers
    ]

    def cost(tile: Tile) -> float:
        height, vectors, _ = tile
        step = max(height * vectors, height + vectors, _BUSY) + vectors / 2 + height / 4.5
        return ceil_div(rows, height) * ceil_div(columns, tile.width) * step

    return min(tiles, key=cost)


def packing(w: Tensor, tile: Tile, dtype: DType) -> tuple[Tensor, list[Step]]:
    """Returns panels `[G, panel, depth, width]` for `w`, and the steps that fill them.

    The last panel ends at the last column, or if it is too wide for that, its last vector does.
    """
    (groups, depth, columns), width, word = w.shape, tile.width, steps_at_once(dtype)
    whole, count = columns // width, ceil_div(columns, width)
    panels, (by_group, by_depth, by_column) = (
        Tensor.empty((groups, count, depth, width), dtype),
        w.strides,
    )

    def fill(number: int, size: int, column: int, place: int) -> Step:
        shape = groups, number, depth // word, size, word
        source = by_group, width * by_column, word * by_depth, by_column, by_depth
        target = *panels.strides[:2], word * width, word, 1
        return Step(
            panels.restrided(shape, target, place), w.restrided(shape, source, column * by_column)
        )

    if not whole:
        rest = width - tile.lanes
        return panels, [fill(1, rest, 0, 0), fill(1, tile.lanes, columns - tile.lanes, rest * word)]
    last = [fill(1, width, columns - width, whole * depth * width)] if count > whole else []
    return panels, [fill(whole, width, 0, 0), *last]


@lru_cache(64)
def _summation(depth: int, rounding: Rounding | None, is_exact: bool) -> tuple[Array, Array]:
    """Returns the depth's indices in the order of their addition, and the `End` after each."""
    indices = np.arange(depth)
    if rounding is None:
        groups = np.zeros(depth, INT64)
        parts = groups if is_exact else indices * ceil_div(depth, _PART) // depth
    else:
        tap, channel = np.divmod(indices, rounding.channels)
        parts, within = np.divmod(channel, rounding.part)
        groups = within // rounding.group * depth + tap
        indices = np.lexsort((groups, parts))
    ends_part, ends_group = (np.diff(key[indices], append=-1) != 0 for key in (parts, groups))
    return indices, np.select([ends_part, ends_group], [End.PART, End.GROUP], End.NOTHING)


def _runs(offsets: Array, step: int, core: Product) -> Array:
    """Returns the table of runs, for an input's depth at `offsets` and a panel's at `step`."""
    indices, ends = _summation(len(offsets), core.rounding, core.dtype.kind != "f")
    jumps = (np.diff(offsets[indices], append=0) != 1) | (np.diff(indices, append=0) != 1)
    lasts = np.flatnonzero(jumps | (ends != End.NOTHING))
    lengths = np.diff(lasts, prepend=-1)
    firsts = indices[lasts - lengths + 1]
    return np.stack([offsets[firsts], firsts * step, lengths, ends[lasts]], -1).astype(INT64)


def _tile_work(core: Product, tile: Tile) -> int:
    """Returns how many instructions multiply for one tile."""
    return core.w.shape[1] // steps_at_once(core.dtype) * tile.height * tile.vectors


def _blocks(core: Product, tile: Tile, tiles: int, panels: int) -> tuple[int, int, bool]:
    """Returns a task's tiles and panels, and whether threads should divide the tiles.

    A task reads each of its panels for all its tiles. Either a few rows stay in the first cache
    while panels pass from the second, which stores long runs of the result, or one panel stays
    while many rows pass, which spreads the fetching of the next.
    """
    (groups, depth, columns), size = core.w.shape, core.x.dtype.itemsize
    tile_bytes, work = tile.height * depth * size, _tile_work(core, tile)
    cached = _FAR_BYTES // (depth * tile.width * size)
    if tiles * groups >= MIN_TASKS and (panels <= cached or depth <= _SHALLOW):
        height = min(_NEAR_BYTES // tile_bytes, tiles * groups // MIN_TASKS)
        width = ceil_div(panels, ceil_div(panels, cached))
        return min(max(height, 1), tiles), width, width == panels
    blocks = max(ceil_div(tiles * tile_bytes, _STREAMED_BYTES), MIN_TASKS // (groups * panels))
    height = max(ceil_div(tiles, blocks), min(TASK_WORK // work, tiles))
    return height, ceil_div(TASK_WORK, height * work), core.rows > min(columns, depth)


def product_call(step: Step, core: Product, tile: Tile, panels: Tensor | None) -> Call:
    """Returns the call for a step whose core is a product. Without `panels`, it reads `core.w`."""
    (groups, depth, columns), rows, x, w = core.w.shape, core.rows, core.x, panels or core.w
    tiles, count = ceil_div(rows, tile.height), ceil_div(columns, tile.width)
    row_axes = len(x.shape) - core.depth_axes
    require(
        x.size == groups * rows * depth and x.dtype == input_dtype(w.dtype), "the operands differ"
    )
    require(w.shape[-1] == 1 or w.strides[-1] == 1, "the weights' columns are not neighbours")
    if panels is None:
        require(tile.width <= columns, "the tile is wider than the weights")
        starts = np.minimum(np.arange(count) * tile.width, columns - tile.width)
        places = (w.offsets(slice(1))[:, None] + starts).ravel()
    else:
        places = panels.offsets(slice(2))
    runs = _runs(x.offsets(slice(row_axes, None)), w.strides[-2], core)
    require(not (runs[:, 2] % steps_at_once(w.dtype)).any(), "a run ends within a word")
    height, width, by_tiles = _blocks(core, tile, tiles, count)
    blocks = ceil_div(tiles, height), ceil_div(count, width)
    tasks = np.indices((groups, *blocks), INT64).reshape(3, -1).T
    if not by_tiles:
        # Each thread takes a range of the tasks, and so reads only its share of the weights.
        tasks = tasks[np.lexsort((tasks[:, 2] * _SHARES // blocks[1], tasks[:, 0]))]
    arguments: Arguments = {
        **{"x": x, "x.0": x.offsets(slice(row_axes)), "rows": rows, "columns": columns},
        **{"w": w, "w.0": np.append(places, places[0]), "w.step": w.strides[-2]},
        **{"runs": runs, "runs.size": runs.size, "tasks": tasks},
        **{"tiles": tiles, "tiles.block": height, "panels": count, "panels.block": width},
        "last_panel": max(columns - tile.width, 0),
        "prefetch": ceil_div(w.strides[-2] * w.dtype.itemsize, height) if panels else 0,
    }
    epilogue = bind_epilogue(arguments, step, groups * rows, columns)
    rounds = bind_rounding(arguments, core.watch) if core.rounding else None
    kernel = TileProduct(*tile, w.dtype, rounds)
    is_shallow = depth <= _SHALLOW * steps_at_once(w.dtype)
    finish = FinishTile(tile.lanes, kernel.sums, epilogue, tile.vectors if is_shallow else None)
    work = groups * tiles * count * _tile_work(core, tile) // 2
    return Call(kernel, arguments, len(tasks), work, second=finish)
