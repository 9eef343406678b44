"""The primitives that reduce the last axes of each shard."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...codelets.combiners import Combiner
from ...codelets.reduction import Reduce
from ...target.dtypes import kind
from .array import as_integers
from .elementwise import expect_operands
from .errors import TileNotImplementedError, TileTypeError
from .primitive import Primitive, Tiles, run_codelet


def _reduce(
    name: str,
    combiner: Combiner,
    kinds: str,
    tiles: Tiles,
    operands: Sequence[Any],
    axes: Sequence[int],
) -> list[Any]:
    (x,) = expect_operands(name, operands, 1)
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


def reduction_primitive(name: str, combiner: Combiner, kinds: str) -> Primitive:
    """Returns a primitive that reduces with `combiner`. It takes elements of the dtype `kinds`."""
    return Primitive(name, partial(_reduce, name, combiner, kinds))
