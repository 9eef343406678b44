"""Random numbers on the tiles, and the seeds from which they are drawn.

A tile draws from the executable's seed until its own seeds are read or set. From then on, the seeds
are a value of the trace, which each draw replaces.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from ...codelets.bits import FRACTION_BITS, SEED_WORD, SEED_WORDS, Distribution, SeededRandom
from ...dialects import tile
from ...target.dtypes import FLOAT32, INT32, INT64, kind
from ..staging import staged
from ..trace import Trace, Tracer, current_trace
from ..values import as_dtype, as_tracer, check_spread
from .array import TileShardedArray, as_shape, as_tiles, require_sharded
from .elementwise import apply, cast
from .errors import TileNotImplementedError, TileTypeError, tile_assert
from .mapping import tile_map
from .primitive import Primitive, Tiles, add_op, run_codelet, tracing_for_tiles

_SEEDS_SHAPE = (6, 4)
_Seeds: TypeAlias = dict[int, tuple[TileShardedArray, int]]
"""For each tile with seeds of its own, the array that holds them, and their row in it."""
_TRACED: WeakKeyDictionary[Trace, _Seeds] = WeakKeyDictionary()
_UNTRACED: _Seeds = {}


def _unseeded(
    tiles: Tiles, operands: Sequence[Any], distribution: Distribution, size: int
) -> Sequence[Any]:
    if tracing_for_tiles():
        return add_op(tile.RandomOp, tiles=tiles, size=size, distribution=distribution)
    generator = np.random.default_rng()
    draw = generator.random if distribution == "uniform" else generator.standard_normal
    return [draw((len(tiles), size), np.float32)]


def _seeded(
    tiles: Tiles, operands: Sequence[Any], distribution: Distribution, size: int
) -> Sequence[Any]:
    return run_codelet(SeededRandom(distribution, size), tiles, operands)


def _scaled(
    tiles: Tiles, operands: Sequence[Any], dtype: Any, low: float, scale: float
) -> list[Any]:
    (x,) = operands
    x = x if scale == 1 else apply("mul", tiles, x, float(scale), inplace=0)
    x = x if low == 0 else apply("add", tiles, x, float(low), inplace=0)
    return [cast(tiles, x, dtype)]


def _integers(tiles: Tiles, operands: Sequence[Any], dtype: Any, low: int, count: int) -> list[Any]:
    """Returns integers from `low` on, each made of the bits of two uniform floats."""
    upper, lower = (
        cast(tiles, apply("mul", tiles, x, 2.0**FRACTION_BITS, inplace=0), INT64) for x in operands
    )
    bits = apply("add", tiles, apply("shift_left", tiles, upper, FRACTION_BITS), lower)
    return [cast(tiles, apply("add", tiles, apply("mod", tiles, bits, count), low), dtype)]


_UNSEEDED, _SEEDED = Primitive("random", _unseeded), Primitive("random", _seeded)
_SCALED, _INTEGERS = Primitive("random", _scaled), Primitive("random", _integers)


def _seeds() -> _Seeds:
    trace = current_trace()
    return _UNTRACED if trace is None else _TRACED.setdefault(trace, {})


def _store(words: TileShardedArray) -> None:
    _seeds().update({number: (words, row) for row, number in enumerate(words.tiles)})


def _load(tiles: Tiles) -> TileShardedArray:
    """Returns the seed words of `tiles`. A tile that has none yet draws them."""
    seeds, trace = _seeds(), current_trace()
    if fresh := tuple(number for number in dict.fromkeys(tiles) if number not in seeds):
        _store(_uniform_integers(fresh, SEED_WORDS, SEED_WORD, 0, 2**32))
    arrays = list({id(seeds[number][0]): seeds[number][0] for number in tiles}.values())
    traced = [x.array for x in arrays if isinstance(x.array, Tracer)]
    if trace and any(x.body is not trace.wrap(x.value).body for x in traced):
        raise TileNotImplementedError(
            "a tile's seeds do not pass into or out of a loop or a branch; "
            "carry them as a value, and call tile_set_hw_seeds on each side"
        )
    if len(arrays) == 1 and arrays[0].tiles == tiles and len(set(tiles)) == len(tiles):
        return arrays[0]
    return TileShardedArray.concatenate([x[row] for x, row in map(seeds.__getitem__, tiles)])


def _draw(tiles: Tiles, size: int, distribution: Distribution) -> TileShardedArray:
    (size,) = as_shape([size], len(tiles))
    settings: dict[str, Any] = {"distribution": distribution, "size": size}
    if _seeds().keys().isdisjoint(tiles):
        return tile_map(_UNSEEDED, tiles=tiles, **settings)
    # A tile that is listed again goes on from the seeds that its earlier draw left.
    if again := next((n for n, number in enumerate(tiles) if number in tiles[:n]), 0):
        parts = [_draw(part, size, distribution) for part in (tiles[:again], tiles[again:])]
        return TileShardedArray.concatenate(parts)
    drawn, words = tile_map(_SEEDED, _load(tiles), **settings)
    _store(words)
    return drawn


def _uniform_integers(
    tiles: Tiles, size: int, dtype: Any, low: int, count: int
) -> TileShardedArray:
    halves = [_draw(tiles, size, "uniform") for _ in range(2)]
    return tile_map(_INTEGERS, *halves, dtype=dtype, low=low, count=count)


def _floats(
    tiles: Sequence[int], size: int, kind_of: Distribution, dtype: Any, low: float, scale: float
) -> TileShardedArray:
    if kind(dtype := as_dtype(dtype)) != "f":
        raise TileTypeError(f"{kind_of} random numbers cannot be {dtype}")
    check_spread(f"{kind_of} random numbers", scale, low, dtype)
    drawn = _draw(as_tiles(tiles), size, kind_of)
    return tile_map(_SCALED, drawn, dtype=dtype, low=low, scale=scale)


@staged
def tile_random_uniform(
    tiles: Sequence[int], size: int, dtype: Any = FLOAT32, offset: float = 0, scale: float = 1
) -> TileShardedArray:
    """Returns `size` uniformly distributed numbers on each tile.

    Floats lie within `offset ± scale / 2`. Those of int32 are `scale` values from `offset` on.
    """
    if as_dtype(dtype) != INT32:
        return _floats(tiles, size, "uniform", dtype, offset - scale / 2, scale)
    tile_assert(
        offset % 1 == scale % 1 == 0 and -(2**31) <= offset < offset + scale <= 2**31,
        f"there is no range of int32 from {offset} up to {offset + scale}",
    )
    return _uniform_integers(as_tiles(tiles), size, INT32, int(offset), int(scale))


@staged
def tile_random_normal(
    tiles: Sequence[int], size: int, dtype: Any = FLOAT32, mean: float = 0, stddev: float = 1
) -> TileShardedArray:
    """Returns `size` normally distributed random numbers on each tile."""
    return _floats(tiles, size, "normal", dtype, mean, stddev)


@staged
def tile_get_hw_seeds(tiles: Sequence[int]) -> TileShardedArray:
    """Returns the seeds of each tile's generator: four uint32 words for each of six workers."""
    return _load(as_tiles(tiles)).tile_reshape(_SEEDS_SHAPE)


@staged
def tile_set_hw_seeds(seeds: TileShardedArray) -> TileShardedArray:
    """Returns `seeds`, from which the later draws of this trace on their tiles follow."""
    require_sharded("tile_set_hw_seeds", [seeds])
    tile_assert(
        seeds.tile_aval == (_SEEDS_SHAPE, SEED_WORD),
        f"a tile's seeds are uint32 of shape {_SEEDS_SHAPE}, not a {seeds.tile_aval}",
    )
    words = seeds.array if current_trace() is None else as_tracer(seeds.array)
    _store(TileShardedArray(words, seeds.tiles).tile_reshape([SEED_WORDS]))
    return seeds
