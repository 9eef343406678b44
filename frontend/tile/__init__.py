"""Tile programming, under TessellateIPU's names: place data on tiles, and map vertices over it."""

from . import catalogue
from .array import TileShardedArray
from .catalogue import *  # noqa: F403
from .conv_attributes import (
    IpuConvPartial1x1Args,
    IpuConvPartial1x1StaticArgs,
    ipuGetTransformedOutStride,
    ipuReverseTransformedOutStride,
    make_conv_partial1x1_attributes,
)
from .creation import (
    copy_p,
    fill,
    fill_p,
    iota_p,
    tile_copy,
    tile_fill,
    tile_sharded_identity,
)
from .custom import (
    create_ipu_tile_primitive,
    declare_ipu_tile_primitive,
    make_ipu_vector1d_worker_offsets,
)
from .device import IpuTargetType, is_ipu_model
from .dot import IpuConvVertexType, Precision, dot_general_p
from .elementwise import RoundingMethod
from .indexing import GatherDimensionNumbers, GatherScatterMode, ScatterDimensionNumbers
from .jax_names import BUILT_IN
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
from .randomness import (
    tile_get_hw_seeds,
    tile_random_normal,
    tile_random_uniform,
    tile_set_hw_seeds,
)

__all__: list[str] = [
    "GatherDimensionNumbers",
    "GatherScatterMode",
    "IpuConvPartial1x1Args",
    "IpuConvPartial1x1StaticArgs",
    "IpuConvVertexType",
    "IpuTargetType",
    "Precision",
    "Primitive",
    "RoundingMethod",
    "ScatterDimensionNumbers",
    "TileShardedArray",
    "copy_p",
    "create_ipu_tile_primitive",
    "declare_ipu_tile_primitive",
    "dot_general_p",
    "fill",
    "fill_p",
    "fori_loop",
    "iota_p",
    "ipuGetTransformedOutStride",
    "ipuReverseTransformedOutStride",
    "ipu_cycle_count",
    "ipu_cycle_count_overhead",
    "is_ipu_model",
    "make_conv_partial1x1_attributes",
    "make_ipu_vector1d_worker_offsets",
    "tile_constant_replicated",
    "tile_constant_sharded",
    "tile_copy",
    "tile_data_barrier",
    "tile_fill",
    "tile_gather",
    "tile_get_hw_seeds",
    "tile_map",
    "tile_put_replicated",
    "tile_put_sharded",
    "tile_random_normal",
    "tile_random_uniform",
    "tile_set_hw_seeds",
    "tile_sharded_identity",
]
__all__ += catalogue.__all__
BUILT_IN.update({name[:-2]: globals()[name] for name in __all__ if name.endswith("_p")})
