"""Puts data on tiles, moves it between them, and orders their work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...analysis.cycles import COUNTER_READ_CYCLES
from ...dialects import tile
from .. import ops
from ..trace import Tracer
from ..values import as_array
from .array import TileShardedArray, as_data, as_integers, as_tiles, require_sharded
from .errors import TileTypeError, demand
from .primitive import add_op, targets_tiles


def tile_put_sharded(array: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Row i goes to `tiles[i]`."""
    data, tiles = as_data(array), as_tiles(tiles)
    demand(
        data.shape[:1] == (len(tiles),),
        f"an array of shape {data.shape} does not have one row for each of {len(tiles)} tiles",
    )
    if targets_tiles():
        (data,) = add_op(tile.PutOp, [data], tiles=tiles)
    return TileShardedArray(data, tiles)


def tile_put_replicated(array: Any, tiles: Sequence[int]) -> TileShardedArray:
    """A copy on each tile, along a new first axis."""
    data, tiles = as_data(array), as_tiles(tiles)
    if targets_tiles():
        (data,) = add_op(tile.ReplicateOp, [data], tiles=tiles)
    elif isinstance(data, Tracer):
        data = ops.broadcast_to(data, (len(tiles), *data.shape))
    else:
        data = np.repeat(data[None], len(tiles), 0)
    return TileShardedArray(data, tiles)


def tile_constant_sharded(data: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Row i of a numpy array is stored on `tiles[i]`, as part of the program."""
    return tile_put_sharded(as_array(data), tiles)


def tile_constant_replicated(data: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Each tile stores its own copy of a numpy array."""
    tiles = as_tiles(tiles)
    return tile_put_sharded(np.repeat(as_array(data)[None], len(tiles), 0), tiles)


def tile_gather(
    arr: Any, indices: Sequence[int], tiles: Sequence[int], copy: bool = False
) -> TileShardedArray:
    """Row `indices[i]` goes to `tiles[i]`. No array ever changes, so `copy` makes no difference."""
    data, tiles, indices = as_data(arr), as_tiles(tiles), as_integers("the indices", indices)
    demand(len(indices) == len(tiles), f"there are {len(indices)} indices for {len(tiles)} tiles")
    rows = data.shape[0] if data.shape else 0
    for index in (min(indices), max(indices)):
        demand(0 <= index < rows, f"the index {index} is out of range for {rows} rows")
    if targets_tiles():
        (rows_taken,) = add_op(tile.GatherOp, [data], indices=indices, tiles=tiles)
        return TileShardedArray(rows_taken, tiles)
    return TileShardedArray(data[np.array(indices)], tiles)


def barrier(arrays: Sequence[TileShardedArray]) -> tuple[TileShardedArray, ...]:
    if not targets_tiles():
        return tuple(arrays)
    lists = [x.tiles for x in arrays]
    results = add_op(tile.BarrierOp, [x.array for x in arrays], tiles=lists)
    return tuple(map(TileShardedArray, results, lists))


def tile_data_barrier(*arrays: TileShardedArray) -> Any:
    """Gives back the arrays, once all of them are ready. A single one comes back bare."""
    require_sharded("tile_data_barrier", arrays)
    if len({x.dtype.itemsize for x in arrays}) > 1:
        dtypes = " and ".join(dict.fromkeys(str(x.dtype) for x in arrays))
        raise TileTypeError(f"tile_data_barrier needs elements of one size, not {dtypes}")
    results = barrier(arrays) if arrays else ()
    return results[0] if len(results) == 1 else results


def ipu_cycle_count(*arrays: TileShardedArray, sync: bool = False) -> tuple[TileShardedArray, ...]:
    """The arrays, then the estimated cycles so far on the tiles of the first, once all are ready.

    The count is uint32 `[tiles, 2]`, with the low word first, and zero away from the tiles. All
    earlier work ends before it is read, with or without `sync`.
    """
    demand(arrays, "ipu_cycle_count needs an array, on whose tiles it counts")
    require_sharded("ipu_cycle_count", arrays)
    tiles, arrays = arrays[0].tiles, barrier(arrays)
    if targets_tiles():
        (count,) = add_op(tile.CycleCountOp, tiles=tiles)
    else:
        count = np.zeros((len(tiles), 2), tile.COUNTER)
    return (*barrier(arrays), TileShardedArray(count, tiles))


def ipu_cycle_count_overhead() -> int:
    """The cycles that one reading of the counter takes."""
    return COUNTER_READ_CYCLES
