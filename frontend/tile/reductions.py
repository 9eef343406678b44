"""The primitives that reduce the last axes of each shard."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...codelets.combiners import Combiner
from ...codelets.reduction import Reduce
from ...target.dtypes import kind
from .array import as_integers
from .elementwise import counted
from .errors import TileNotImplementedError, TileTypeError
from .primitive import Primitive, Tiles, run_codelet

_ROWS: dict[str, tuple[Combiner, str]] = {
    "reduce_sum": ("add", "fiu"),
    "reduce_prod": ("mul", "fiu"),
    "reduce_max": ("max", "fiub"),
    "reduce_min": ("min", "fiub"),
    "reduce_and": ("min", "b"),
    "reduce_or": ("max", "b"),
}
"""The combiner, and the kinds of element that it takes."""


def _reduce(name: str, tiles: Tiles, operands: Sequence[Any], axes: Sequence[int]) -> list[Any]:
    (x,), (combiner, kinds) = counted(name, operands, 1), _ROWS[name]
    if kind(x.dtype) not in kinds:
        raise TileTypeError(f"{name} cannot take {x.dtype}")
    rank, axes = x.ndim - 1, as_integers("the axes", axes)
    from_end = tuple(sorted(axis - rank if axis >= 0 else axis for axis in axes))
    if len(axes) > rank or from_end != tuple(range(-len(axes), 0)):
        raise TileNotImplementedError(
            f"{name}: {axes} are not the last axes of a shard of shape {x.shape[1:]}"
        )
    (reduced,) = run_codelet(Reduce(combiner, x.dtype, x.dtype, from_end), tiles, [x])
    return [reduced.reshape(x.shape[: x.ndim - len(axes)])]


PRIMITIVES = tuple(Primitive(name, partial(_reduce, name)) for name in _ROWS)
