"""Tile programming, under TessellateIPU's names: place data on tiles, and map vertices over it."""

from typing import TYPE_CHECKING, Any

from . import conv_attributes, creation, custom, dot, elementwise, indexing, reductions
from .array import TileShardedArray
from .creation import (
    tile_copy,
    tile_fill,
    tile_random_normal,
    tile_random_uniform,
    tile_sharded_identity,
)
from .elementwise import RoundingMethod
from .indexing import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers
from .mapping import fori_loop, tile_map
from .placing import (
    ipu_cycle_count,
    ipu_cycle_count_overhead,
    tile_constant_replicated,
    tile_constant_sharded,
    tile_data_barrier,
    tile_gather,
    tile_put_replicated,
    tile_put_sharded,
)
from .primitive import Primitive

__all__ = [
    "GatherDimensionNumbers",
    "GatherScatterMode",
    "Primitive",
    "RoundingMethod",
    "ScatterDimensionNumbers",
    "TileShardedArray",
    "fori_loop",
    "ipu_cycle_count",
    "ipu_cycle_count_overhead",
    "tile_constant_replicated",
    "tile_constant_sharded",
    "tile_copy",
    "tile_data_barrier",
    "tile_fill",
    "tile_gather",
    "tile_map",
    "tile_put_replicated",
    "tile_put_sharded",
    "tile_random_normal",
    "tile_random_uniform",
    "tile_sharded_identity",
]

_TABLED: dict[str, Any] = {
    f"{primitive.name}_p": primitive
    for family in (creation, elementwise, indexing, reductions)
    for primitive in family.PRIMITIVES
} | {name: getattr(part, name) for part in (conv_attributes, custom, dot) for name in part.__all__}
globals().update(_TABLED, __all__=[*__all__, *_TABLED])

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
