"""Takes JAX's own primitives and enums for those of `ipuc.tile` that have their names."""

from enum import Enum
from typing import Any

from .dot import Precision
from .elementwise import RoundingMethod
from .errors import TileKeyError, TileNotImplementedError
from .indexing import GatherScatterMode
from .primitive import Primitive

BUILT_IN: dict[str, Primitive] = {}
"""The primitives of `ipuc.tile`, by name."""
_ENUMS: dict[str, type[Enum]] = {
    x.__name__: x for x in (Precision, RoundingMethod, GatherScatterMode)
}


def _is_of_jax(value: object) -> bool:
    return type(value).__module__.startswith("jax")


def own_primitive(primitive: Any) -> Primitive:
    if isinstance(primitive, Primitive):
        return primitive
    name = getattr(primitive, "name", "").replace("-", "_") if _is_of_jax(primitive) else ""
    if name not in BUILT_IN:
        raise TileKeyError(f"tile_map: {primitive!r} is not a primitive of ipuc.tile")
    return BUILT_IN[name]


def own_attribute(value: Any) -> Any:
    if not _is_of_jax(value):
        return value
    if (kind := _ENUMS.get(type(value).__name__)) is not None:
        return kind.__members__.get(value.name, value)
    if getattr(value, "operand_batching_dims", ()):
        raise TileNotImplementedError("the rows of a shard are indexed without batching dimensions")
    return value
