"""`dot_general_p`: on each tile, `lhs @ rhs.T` of two vectors or matrices, plus any partials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from typing import Any

import numpy as np

from ...codelets.conv import ConvPartial
from ...dialects.types import Spec
from ...errors import InvalidInputError
from ...lowering.tiling.tile_dot import for_target
from ...target.dtypes import FLOAT16, Array, DType, Shape, widen
from ..trace import Tracer, active_trace
from . import dot_vertices
from .errors import tile_assert
from .primitive import Primitive, run_codelet


class IpuConvVertexType(IntEnum):
    """The vertex that computes a `dot_general_p`.

    `Automatic` always means `ConvPartial1x1`, so that the slower vertex is never chosen silently.
    """

    Automatic = 0
    ConvPartial1x1 = 1
    ConvPartialHMAC = 2


class Precision(Enum):
    """JAX's precision levels. They have no effect: `preferred_element_type` sets the rounding."""

    DEFAULT = "default"
    HIGH = "high"
    HIGHEST = "highest"


@dataclass(frozen=True)
class _Product:
    """The checked shapes, types and choice of vertex of one product of shards."""

    lhs: Shape
    rhs: Shape
    dtype: DType
    partials: DType
    on_amp: bool
    in_groups: bool
    accumulates: bool

    def vertex(self) -> ConvPartial:
        """Returns the codelet for this product, or raises an error if it cannot take the sizes."""
        if self.on_amp:
            vertex = dot_vertices.amp_product(
                self.lhs, self.rhs, self.dtype, self.partials, self.in_groups
            )
        else:
            vertex = dot_vertices.mac_product(self.lhs, self.rhs, self.dtype, self.partials)
        return replace(vertex, accumulates=self.accumulates)


def _check_dimensions(dimension_numbers: Any, lhs: Shape, rhs: Shape) -> None:
    try:
        contracted, batch = ([list(axes) for axes in pair] for pair in dimension_numbers)
    except (TypeError, ValueError):
        raise InvalidInputError(
            "dot_general: dimension_numbers must be ((lhs axes, rhs axes), ((), ())), "
            f"not {dimension_numbers!r}"
        ) from None
    tile_assert(not any(batch), f"dot_general: a shard can have no batch axes, not {batch}")
    tile_assert(
        {len(lhs), len(rhs)} <= {1, 2} and math.prod(lhs + rhs),
        f"dot_general: shards must be vectors or matrices with elements, not {lhs} and {rhs}",
    )
    last = [[len(lhs) - 1], [len(rhs) - 1]]
    tile_assert(
        contracted == last,
        f"dot_general contracts the last axis of each shard, {last}, not {contracted}",
    )
    tile_assert(lhs[-1] == rhs[-1], f"dot_general: the contraction sizes differ: {lhs} and {rhs}")


def _checked_product(
    shapes: Sequence[Shape],
    dtypes: Sequence[DType],
    *,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
    ipu_vertex_type: Any = None,
    in_groups: bool = False,
    **unknown: Any,
) -> _Product:
    """Returns the `_Product` of these shards and attributes, after the checks of both backends."""
    if unknown:
        raise InvalidInputError(f"dot_general has no attribute {', '.join(unknown)}")
    if len(shapes) not in (2, 3):
        raise InvalidInputError(
            f"dot_general takes 2 operands, or 3 with the partials to add to, not {len(shapes)}"
        )
    (lhs, rhs, *added), dtype = shapes, dtypes[0]
    _check_dimensions(dimension_numbers, lhs, rhs)
    tile_assert(dtype == dtypes[1], f"dot_general: the types differ: {dtype} and {dtypes[1]}")
    known = (None, *Precision, *(level.value for level in Precision))
    if precision not in known and precision not in [(a, b) for a in known for b in known]:
        raise InvalidInputError(f"dot_general: precision must be a Precision, not {precision!r}")
    if ipu_vertex_type not in (None, *IpuConvVertexType):
        raise InvalidInputError(
            f"dot_general: ipu_vertex_type must be an IpuConvVertexType, not {ipu_vertex_type!r}"
        )
    try:
        partials: DType = np.dtype(
            dtypes[-1] if preferred_element_type is None else preferred_element_type
        )
    except TypeError as error:
        raise InvalidInputError(f"dot_general: preferred_element_type: {error}") from None
    dot_vertices.require_partials(dtype, partials)
    sums = Spec((*lhs[:-1], *rhs[:-1]), partials)
    if added and (given := Spec(added[0], dtypes[2])) != sums:
        raise InvalidInputError(f"dot_general: the partials must be {sums} shards, not {given}")
    on_amp = ipu_vertex_type != IpuConvVertexType.ConvPartialHMAC
    return _Product(lhs, rhs, dtype, partials, on_amp, in_groups, bool(added))


def _lower(tiles: Shape, operands: list[Tracer], **attributes: Any) -> Sequence[Tracer]:
    shapes, dtypes = [x.shape[1:] for x in operands], [x.dtype for x in operands]
    vertex = _checked_product(shapes, dtypes, **attributes).vertex()
    codelet = for_target(vertex, active_trace().target, [(1, *shape) for shape in shapes])
    return run_codelet(codelet, tiles, operands, inplace=2 if vertex.accumulates else None)


def _evaluate(*shards: Array, **attributes: Any) -> Array:
    """Returns one tile's product, computed on numpy for shards of any size.

    float16 partials round after each input group, as they do on a tile.
    """
    product = _checked_product([x.shape for x in shards], [x.dtype for x in shards], **attributes)
    lhs, rhs, *added = shards
    if product.on_amp and product.partials == FLOAT16:
        vertex = dot_vertices.amp_vertex(product.dtype, product.partials)
        return replace(vertex, shard_ranks=(lhs.ndim, rhs.ndim)).multiply_shards(*shards)
    return np.asarray(sum(added, np.inner(widen(lhs), widen(rhs))), product.partials)


dot_general_p = Primitive("dot_general", _lower, _evaluate)
"""The product of two shards, contracted along the last axis of each.

A third operand holds partials, to which the product is added in place. Their type is the default
`preferred_element_type`.

Its attributes are JAX's `dimension_numbers`, `precision` and `preferred_element_type`, and:

ipu_vertex_type: an `IpuConvVertexType`.
in_groups: lets ConvPartial1x1 contract any multiple of its 8 float or 16 half channels.
"""
