"""Puts data on tiles, moves it between them, and orders their work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...analysis.cycles import COUNTER_READ_CYCLES
from ...dialects import tile
from .. import ops
from ..staging import staged
from ..trace import Tracer
from ..values import as_array, check_size
from .array import TileShardedArray, as_data, as_integers, as_tiles, require_sharded
from .errors import TileTypeError, tile_assert
from .primitive import add_op, tracing_for_tiles


@staged
def tile_put_sharded(array: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Returns `array` with its row i placed on `tiles[i]`."""
    data, tiles = as_data(array), as_tiles(tiles)
    tile_assert(
        data.shape[:1] == (len(tiles),),
        f"an array of shape {data.shape} does not have one row for each of {len(tiles)} tiles",
    )
    if tracing_for_tiles():
        (data,) = add_op(tile.PutOp, [data], tiles=tiles)
    return TileShardedArray(data, tiles)


@staged
def tile_put_replicated(array: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Returns a copy of `array` on each tile, stacked along a new first axis."""
    data, tiles = as_data(array), as_tiles(tiles)
    check_size("the copies", (len(tiles), *data.shape))
    if tracing_for_tiles():
        (data,) = add_op(tile.ReplicateOp, [data], tiles=tiles)
    elif isinstance(data, Tracer):
        data = ops.broadcast_to(data, (len(tiles), *data.shape))
    else:
        data = np.repeat(data[None], len(tiles), 0)
    return TileShardedArray(data, tiles)


def tile_constant_sharded(data: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Returns a constant of the program, with row i of `data` stored on `tiles[i]`."""
    return tile_put_sharded(as_array(data), tiles)


def tile_constant_replicated(data: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Returns a constant of the program, with a copy of `data` stored on each tile."""
    array, tiles = as_array(data), as_tiles(tiles)
    check_size("the copies", (len(tiles), *array.shape))
    return tile_put_sharded(np.repeat(array[None], len(tiles), 0), tiles)


@staged
def tile_gather(
    arr: Any, indices: Sequence[int], tiles: Sequence[int], copy: bool = False
) -> TileShardedArray:
    """Returns an array with row `indices[i]` of `arr` on `tiles[i]`.

    Arrays are immutable, so `copy` makes no difference.
    """
    data, tiles, indices = as_data(arr), as_tiles(tiles), as_integers("the indices", indices)
    tile_assert(
        len(indices) == len(tiles), f"there are {len(indices)} indices for {len(tiles)} tiles"
    )
    rows = data.shape[0] if data.shape else 0
    for index in (min(indices), max(indices)):
        tile_assert(0 <= index < rows, f"the index {index} is out of range for {rows} rows")
    if tracing_for_tiles():
        (rows_taken,) = add_op(tile.GatherOp, [data], indices=indices, tiles=tiles)
        return TileShardedArray(rows_taken, tiles)
    return TileShardedArray(data[np.array(indices)], tiles)


def barrier(arrays: Sequence[TileShardedArray]) -> tuple[TileShardedArray, ...]:
    """Returns `arrays` behind a `tile.barrier`, across which no work overlaps."""
    if not tracing_for_tiles():
        return tuple(arrays)
    lists = [x.tiles for x in arrays]
    results = add_op(tile.BarrierOp, [x.array for x in arrays], tiles=lists)
    return tuple(map(TileShardedArray, results, lists))


@staged
def tile_data_barrier(*arrays: TileShardedArray) -> Any:
    """Returns the arrays once all of them are ready: a tuple, or a single array by itself."""
    require_sharded("tile_data_barrier", arrays)
    if len({x.dtype.itemsize for x in arrays}) > 1:
        dtypes = " and ".join(dict.fromkeys(str(x.dtype) for x in arrays))
        raise TileTypeError(f"tile_data_barrier needs elements of one size, not {dtypes}")
    results = barrier(arrays) if arrays else ()
    return results[0] if len(results) == 1 else results


@staged
def ipu_cycle_count(*arrays: TileShardedArray, sync: bool = False) -> tuple[TileShardedArray, ...]:
    """Returns the arrays, followed by the estimated cycles so far on the tiles of the first.

    The count is uint32 `[tiles, 2]`, with the low word first, and is zero when numpy runs the code.
    All earlier work ends before it is read, with or without `sync`.
    """
    tile_assert(arrays, "ipu_cycle_count needs an array, on whose tiles it counts")
    require_sharded("ipu_cycle_count", arrays)
    tiles, arrays = arrays[0].tiles, barrier(arrays)
    if tracing_for_tiles():
        (count,) = add_op(tile.CycleCountOp, tiles=tiles)
    else:
        count = np.zeros((len(tiles), 2), tile.COUNTER)
    return (*barrier(arrays), TileShardedArray(count, tiles))


def ipu_cycle_count_overhead() -> int:
    """Returns the cycles that one reading of the counter takes."""
    return COUNTER_READ_CYCLES
