"""Functions and primitives that create sharded arrays: fills, copies and ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...codelets.elementwise import Cast, Iota
from ...dialects.types import Spec
from ...target.dtypes import INT32, Array
from .. import ops
from ..staging import staged
from ..trace import current_trace
from ..values import as_array, as_dtype, as_tracer, check_size
from .array import TileShardedArray, as_shape, as_tiles
from .elementwise import apply, cast, expect_operands
from .errors import tile_assert
from .mapping import tile_map
from .placing import tile_constant_sharded, tile_put_sharded
from .primitive import Primitive, Tiles, run_codelet, tracing_for_tiles


def _iota(
    tiles: Tiles, operands: Sequence[Any], dtype: Any, shape: Sequence[int], dimension: int = 0
) -> list[Any]:
    expect_operands("iota", operands, 0)
    shape = as_shape(shape, len(tiles))
    tile_assert(
        0 <= dimension < len(shape), f"iota: the shape {shape} has no dimension {dimension}"
    )
    (x,) = run_codelet(Iota(), tiles, [], results=[Spec((len(tiles), shape[dimension]), INT32)])
    along = (extent if axis == dimension else 1 for axis, extent in enumerate(shape))
    x = cast(tiles, x, dtype).reshape((len(tiles), *along))
    if x.shape[1:] == shape:
        return [x]
    broadcast = ops.broadcast_to if tracing_for_tiles() else np.broadcast_to
    return [tile_put_sharded(broadcast(x, (len(tiles), *shape)), tiles).array]


def _copy(tiles: Tiles, operands: Sequence[Any]) -> list[Any]:
    (x,) = expect_operands("copy", operands, 1)
    return run_codelet(Cast(x.dtype, x.dtype), tiles, [x])


def _identity(tiles: Tiles, operands: Sequence[Any], dtype: Any, size: int) -> list[Any]:
    (columns,) = _iota(tiles, [], INT32, (size,))
    return [cast(tiles, apply("equal", tiles, columns, *operands), dtype)]


def _fill(
    tiles: Tiles, operands: Sequence[Any], shape: Sequence[int], fill_value: Any, dtype: Any
) -> list[Any]:
    expect_operands("fill", operands, 0)
    return [tile_fill(shape, fill_value, dtype, tiles).array]


iota_p = Primitive("iota", _iota)
copy_p = Primitive("copy", _copy)
fill_p = Primitive("fill", _fill)


def _filled(shape: Sequence[int], fill_value: Any, dtype: Any) -> Array:
    value = as_array(fill_value, as_dtype(dtype))
    tile_assert(not value.shape, f"a fill takes one value, not an array of shape {value.shape}")
    return np.broadcast_to(value, as_shape(shape))


@staged
def fill(shape: Sequence[int], fill_value: Any, dtype: Any) -> Any:
    """Returns an ordinary array of `shape`, filled with `fill_value`."""
    filled = _filled(shape, fill_value, dtype)
    return np.array(filled) if current_trace() is None else as_tracer(filled)


def tile_fill(
    shape: Sequence[int], fill_value: Any, dtype: Any, tiles: Sequence[int]
) -> TileShardedArray:
    """Returns an array with a shard of `shape` on each tile, filled with `fill_value`."""
    tiles = as_tiles(tiles)
    shard = _filled(as_shape(shape, len(tiles)), fill_value, dtype)
    return tile_put_sharded(np.broadcast_to(shard, (len(tiles), *shard.shape)), tiles)


def tile_copy(x: TileShardedArray) -> TileShardedArray:
    """Returns a copy of `x` in which each shard stays on its tile."""
    return tile_map(copy_p, x)


def tile_sharded_identity(dtype: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Returns the identity matrix, with row i on `tiles[i]`."""
    tiles = as_tiles(tiles)
    check_size("the identity matrix", (len(tiles), len(tiles)))
    rows = tile_constant_sharded(np.arange(len(tiles), dtype=INT32)[:, None], tiles)
    return tile_map(Primitive("identity", _identity), rows, dtype=dtype, size=len(tiles))
