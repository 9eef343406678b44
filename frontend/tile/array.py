"""`TileShardedArray`, and the checks of the arguments that describe one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ...dialects.types import Spec
from ...errors import InvalidInputError
from ...target.dtypes import FLOAT32, Array, DType, Shape
from .. import ops
from ..staging import is_foreign_tracer, staged
from ..trace import Tracer
from ..trees import register_container
from ..values import as_array, check_size, read_integers
from .device import Device, current_device
from .errors import TileIndexError, TileTypeError, tile_assert
from .primitive import Tiles

MAX_SHARDS = 2**20
"""The longest list of tiles, and the bound on a tile's number."""


def as_integers(what: str, values: Iterable[Any]) -> tuple[int, ...]:
    """Returns `values` as a tuple of ints. The error for other values calls them `what`."""
    try:
        return read_integers(what, values, MAX_SHARDS)
    except TypeError:
        raise TileTypeError(f"{what} must be a sequence of integers, not {values!r}") from None


def as_tiles(tiles: Iterable[Any]) -> Tiles:
    """Returns a list of tile numbers as a tuple, checked to be neither empty nor negative."""
    numbers = as_integers("the tiles", tiles)
    if not numbers:
        raise InvalidInputError("the list of tiles is empty")
    if min(numbers) < 0:
        raise InvalidInputError(f"tile {min(numbers)} is out of range: the first tile is 0")
    if max(numbers) >= MAX_SHARDS:
        raise InvalidInputError(f"a tile's number is out of range: it must be below {MAX_SHARDS:,}")
    return numbers


def as_shape(shape: Iterable[Any], shards: int = 1) -> Shape:
    """Returns the shape of a shard as a tuple, checked to be positive and within the limits."""
    extents = as_integers("the shape", shape)
    tile_assert(min(extents, default=1) > 0, f"the extents of {extents} must be positive")
    check_size("the shards", (shards, *extents))
    return extents


def as_data(value: Any) -> Any:
    """Returns `value`, or a sharded array's data, as a tracer or a numpy array.

    The tiles have no float64, so it is narrowed to float32, as JAX does.
    """
    value = value.array if isinstance(value, TileShardedArray) else value
    if is_foreign_tracer(value):
        return value.astype(FLOAT32) if value.dtype == np.float64 else value
    data = value if isinstance(value, Tracer) else as_array(value)
    if data.dtype != np.float64:
        return data
    return data.astype(FLOAT32) if isinstance(data, Tracer) else as_array(data, FLOAT32)


@dataclass(frozen=True, eq=False)
class TileShardedArray:
    """An array whose row i, called a shard, lies contiguously on `tiles[i]`. Tiles may repeat."""

    array: Any
    tiles: Tiles

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", as_data(self.array))
        object.__setattr__(self, "tiles", as_tiles(self.tiles))
        if self.shape[:1] != (self.num_tiles,):
            raise InvalidInputError(
                f"a {self.aval} does not have one row for each of {self.num_tiles} tiles"
            )

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def num_tiles(self) -> int:
        return len(self.tiles)

    @property
    def tile_shape(self) -> Shape:
        """The shape of one shard."""
        return self.shape[1:]

    @property
    def aval(self) -> Spec:
        """The shape and dtype of the whole array, which JAX calls its abstract value."""
        return Spec(self.shape, self.dtype)

    @property
    def tile_aval(self) -> Spec:
        """The shape and dtype of one shard."""
        return Spec(self.tile_shape, self.dtype)

    @property
    def device_array(self) -> Any:
        """TessellateIPU's other name for `array`."""
        return self.array

    def device(self) -> Device:
        """Returns the device that the current trace is for. Outside a trace, it is an mk2."""
        return current_device()

    def __len__(self) -> int:
        return self.num_tiles

    def __iter__(self) -> Iterator["TileShardedArray"]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __getitem__(self, key: Any) -> "TileShardedArray":
        """Returns a slice that leaves each shard contiguous. Axis 0 selects tiles, and is kept."""
        items = list(cast(tuple[Any, ...], key)) if isinstance(key, tuple) else [key]
        place = next((n for n, item in enumerate(items) if item is ...), len(items))
        if (spare := self.ndim - len(items) + (place < len(items))) < 0:
            raise InvalidInputError(f"there are too many indices for a {self.aval}")
        items[place : place + 1] = [slice(None)] * spare
        rows, *spans = map(_as_range, items, self.shape)
        if steps := [span.step for span in spans if span.step != 1]:
            raise InvalidInputError(f"a slice of a shard cannot have the step {steps[0]}")
        first_wide = next((n for n, span in enumerate(spans) if len(span) > 1), len(spans))
        if tuple(map(len, spans[first_wide + 1 :])) != self.tile_shape[first_wide + 1 :]:
            raise InvalidInputError(f"this slice of a {self.tile_aval} shard is not contiguous")
        kept = slice(rows.start, None if rows.stop < 0 < len(rows) else rows.stop, rows.step)
        return TileShardedArray(self.array[(kept, *items[1:])], self.tiles[kept])

    def reshape(self, shape: Sequence[int]) -> "TileShardedArray":
        """Returns the array in `shape`, whose first extent must be the number of tiles or -1."""
        shape = as_integers("the shape", shape)
        if not shape or shape[0] not in (-1, self.num_tiles):
            raise InvalidInputError(
                f"cannot reshape to {shape}: the first axis must stay the {self.num_tiles} tiles"
            )
        return self.tile_reshape(shape[1:])

    def tile_reshape(self, shape: Sequence[int]) -> "TileShardedArray":
        """Returns the array with each shard in `shape`."""
        try:
            shard = np.broadcast_to(False, self.tile_shape).reshape(shape).shape
        except (TypeError, ValueError):
            raise InvalidInputError(f"cannot reshape a {self.tile_aval} shard to {shape}") from None
        return TileShardedArray(self.array.reshape((self.num_tiles, *shard)), self.tiles)

    def squeeze(self) -> "TileShardedArray":
        """Returns the array without the shards' axes of extent 1."""
        return self.tile_reshape([extent for extent in self.tile_shape if extent != 1])

    @classmethod
    def concatenate(cls, arrays: Sequence["TileShardedArray"]) -> "TileShardedArray":
        """Joins sharded arrays along the tile axis. Each shard stays on its tile."""
        require_sharded("concatenate", arrays)
        if len(shards := dict.fromkeys(str(x.tile_aval) for x in arrays)) != 1:
            found = " and ".join(shards) or "none"
            raise InvalidInputError(f"concatenate needs shards of one type, but has {found}")
        tiles = tuple(tile for x in arrays for tile in x.tiles)
        return cls(_concatenated([x.array for x in arrays]), tiles)


@staged
def _concatenated(data: Sequence[Any]) -> Any:
    return (ops.concatenate if any(isinstance(x, Tracer) for x in data) else np.concatenate)(data)


def _as_range(item: int | slice, extent: int) -> range:
    try:
        span = range(extent)[item]
    except IndexError:
        raise TileIndexError(f"the index {item} is outside an axis of {extent}") from None
    except (TypeError, ValueError):
        raise TileTypeError(f"an index must be a static integer or slice, not {item!r}") from None
    return range(span, span + 1) if isinstance(span, int) else span


def require_sharded(name: str, values: Sequence[object]) -> None:
    """Raises an error in the name of the op `name` unless all `values` are sharded arrays."""
    for number, value in enumerate(values):
        tile_assert(
            isinstance(value, TileShardedArray),
            f"{name}: operand {number} is a {type(value).__name__}, not a TileShardedArray; "
            "place it with tile_put_sharded or tile_put_replicated",
        )


def rebuild(tiles: Tiles, children: Sequence[Any]) -> TileShardedArray:
    """Rebuilds a flattened sharded array without checks, as messages put text in place of data."""
    rebuilt = object.__new__(TileShardedArray)
    vars(rebuilt).update(array=children[0], tiles=tiles)
    return rebuilt


register_container(TileShardedArray, lambda x: ((x.array,), x.tiles), rebuild)
