"""Functions and primitives that create sharded arrays: fills, copies, ranges and random numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...codelets.bits import Distribution
from ...codelets.elementwise import Cast, Iota
from ...dialects import tile
from ...dialects.types import Spec
from ...target.dtypes import FLOAT32, INT32, kind
from .. import ops
from ..values import as_array, as_dtype
from .array import TileShardedArray, as_integers, as_tiles
from .elementwise import apply, cast, expect_operands
from .errors import TileTypeError, tile_assert
from .mapping import tile_map
from .placing import tile_constant_sharded, tile_put_sharded
from .primitive import Primitive, Tiles, add_op, run_codelet, tracing_for_tiles


def _as_shape(shape: Sequence[int]) -> tuple[int, ...]:
    extents = as_integers("the shape", shape)
    tile_assert(min(extents, default=1) > 0, f"the extents of {extents} must be positive")
    return extents


def _iota(
    tiles: Tiles, operands: Sequence[Any], dtype: Any, shape: Sequence[int], dimension: int = 0
) -> list[Any]:
    expect_operands("iota", operands, 0)
    shape = _as_shape(shape)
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


def _random(
    tiles: Tiles,
    operands: Sequence[Any],
    distribution: Distribution,
    size: int,
    dtype: Any,
    offset: float,
    scale: float,
) -> list[Any]:
    if kind(dtype := as_dtype(dtype)) != "f":
        raise TileTypeError(f"random numbers must be floats, not {dtype}")
    shape = len(tiles), *_as_shape([size])
    if tracing_for_tiles():
        (x,) = add_op(tile.RandomOp, tiles=tiles, size=shape[1], distribution=distribution)
    else:
        generator = np.random.default_rng()
        draw = generator.random if distribution == "uniform" else generator.standard_normal
        x = draw(shape, np.float32)
    x = x if scale == 1 else apply("mul", tiles, x, float(scale), inplace=0)
    x = x if offset == 0 else apply("add", tiles, x, float(offset), inplace=0)
    return [cast(tiles, x, dtype)]


iota_p = Primitive("iota", _iota)
copy_p = Primitive("copy", _copy)
_RANDOM = Primitive("random", _random)


def tile_fill(
    shape: Sequence[int], fill_value: Any, dtype: Any, tiles: Sequence[int]
) -> TileShardedArray:
    """Returns an array with a shard of `shape` on each tile, filled with `fill_value`."""
    tiles, value = as_tiles(tiles), as_array(fill_value, as_dtype(dtype))
    tile_assert(not value.shape, f"tile_fill takes one value, not an array of shape {value.shape}")
    return tile_put_sharded(np.broadcast_to(value, (len(tiles), *_as_shape(shape))), tiles)


def tile_copy(x: TileShardedArray) -> TileShardedArray:
    """Returns a copy of `x` in which each shard stays on its tile."""
    return tile_map(copy_p, x)


def tile_sharded_identity(dtype: Any, tiles: Sequence[int]) -> TileShardedArray:
    """Returns the identity matrix, with row i on `tiles[i]`."""
    tiles = as_tiles(tiles)
    rows = tile_constant_sharded(np.arange(len(tiles), dtype=INT32)[:, None], tiles)
    return tile_map(Primitive("identity", _identity), rows, dtype=dtype, size=len(tiles))


def tile_random_uniform(
    tiles: Sequence[int], size: int, dtype: Any = FLOAT32, offset: float = 0, scale: float = 1
) -> TileShardedArray:
    """Returns `size` random numbers on each tile, uniform from `offset` to `offset + scale`."""
    settings = {"size": size, "dtype": dtype, "offset": offset, "scale": scale}
    return tile_map(_RANDOM, tiles=tiles, sync=False, distribution="uniform", **settings)


def tile_random_normal(
    tiles: Sequence[int], size: int, dtype: Any = FLOAT32, mean: float = 0, stddev: float = 1
) -> TileShardedArray:
    """Returns `size` normally distributed random numbers on each tile."""
    settings = {"size": size, "dtype": dtype, "offset": mean, "scale": stddev}
    return tile_map(_RANDOM, tiles=tiles, sync=False, distribution="normal", **settings)
