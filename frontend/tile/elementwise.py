"""Lowers the elementwise primitives to vertices. Shards broadcast against each other."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from ...codelets.bits import BitCast
from ...codelets.elementwise import Cast, Map, Rotation2d
from ...codelets.functions import FUNCTIONS
from ...errors import InvalidInputError
from ...target.dtypes import BOOL, kind
from ..values import as_dtype
from .errors import TileTypeError, tile_assert
from .primitive import Primitive, Tiles, check_arguments, run_codelet


class RoundingMethod(IntEnum):
    """How `round_p` breaks ties."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def expect_operands(name: str, operands: Sequence[Any], count: int) -> Sequence[Any]:
    """Returns `operands`, after checking that the primitive `name` was given `count` of them."""
    if len(operands) != count:
        raise TileTypeError(f"{name} takes {count} operands, not {len(operands)}")
    return operands


def apply(function: str, tiles: Tiles, *arguments: Any, inplace: int | None = None) -> Any:
    """Runs an entry of `FUNCTIONS` on each tile's shards, and returns the result.

    Arguments that are Python numbers become part of the vertex. `inplace` is the index of the
    operand that the result may overwrite.
    """
    scalars = tuple(x if type(x) in (int, float) else None for x in arguments)
    arrays = [x for x, scalar in zip(arguments, scalars, strict=True) if scalar is None]
    dtype, row = arrays[-1].dtype, FUNCTIONS[function]
    if not row.accepts(dtype):
        raise TileTypeError(f"{function} cannot take {dtype}")
    if len(dtypes := dict.fromkeys(str(x.dtype) for x in arrays[function == "where" :])) > 1:
        raise TileTypeError(f"{function} needs operands of one type, not {' and '.join(dtypes)}")
    shards = [x.shape[1:] for x in arrays]
    try:
        rank = len(np.broadcast_shapes(*shards))
    except ValueError:
        shown = " and ".join(map(str, shards))
        raise InvalidInputError(f"{function}: shards of {shown} do not broadcast") from None
    aligned = [
        x if len(shard) == rank else x.reshape((len(tiles), *(1,) * (rank - len(shard)), *shard))
        for x, shard in zip(arrays, shards, strict=True)
    ]
    codelet = Map(function, dtype, scalars if len(arrays) < len(arguments) else ())
    return run_codelet(codelet, tiles, aligned, inplace)[0]


def cast(tiles: Tiles, x: Any, dtype: Any) -> Any:
    """Returns `x` converted to `dtype` on its tiles."""
    dtype = as_dtype(dtype)
    return x if x.dtype == dtype else run_codelet(Cast(x.dtype, dtype), tiles, [x])[0]


def _bit_cast(tiles: Tiles, x: Any, dtype: Any) -> Any:
    if (dtype := as_dtype(dtype)).itemsize != x.dtype.itemsize:
        raise TileTypeError(f"{x.dtype} and {dtype} differ in size")
    return x if x.dtype == dtype else run_codelet(BitCast(x.dtype, dtype), tiles, [x])[0]


def shift_right(signedness: str, tiles: Tiles, x: Any, y: Any, inplace: int | None) -> Any:
    """Shifts `x` right by `y`: logically if `signedness` is "u", and arithmetically for "i"."""
    if kind(x.dtype) not in "iu" or x.dtype != y.dtype:
        raise TileTypeError(f"a shift needs integers of one type, not {x.dtype} and {y.dtype}")
    operands = (_bit_cast(tiles, v, f"{signedness}{x.dtype.itemsize}") for v in (x, y))
    return _bit_cast(tiles, apply("shift_right", tiles, *operands, inplace=inplace), x.dtype)


def round_to_nearest(
    tiles: Tiles, x: Any, inplace: int | None, rounding_method: int = RoundingMethod.AWAY_FROM_ZERO
) -> Any:
    tile_assert(rounding_method in (0, 1), f"there is no rounding method {rounding_method!r}")
    if rounding_method == RoundingMethod.TO_NEAREST_EVEN:
        return apply("round", tiles, x, inplace=inplace)
    even = apply("round", tiles, x)
    is_tie = apply("equal", tiles, apply("abs", tiles, apply("sub", tiles, x, even)), 0.5)
    away = apply(
        "add", tiles, x, apply("mul", tiles, apply("sign", tiles, x), 0.5), inplace=inplace
    )
    return apply("where", tiles, is_tie, away, even, inplace=1)


def is_finite(tiles: Tiles, x: Any, inplace: int | None) -> Any:
    # x - x is NaN just where x is NaN or infinite.
    return apply("not", tiles, apply("is_nan", tiles, apply("sub", tiles, x, x)), inplace=0)


def integer_pow(tiles: Tiles, x: Any, inplace: int | None, y: int) -> Any:
    if y not in (-1, 2):
        raise InvalidInputError(f"integer_pow has vertices for the powers -1 and 2, not for {y}")
    return apply("square" if y == 2 else "reciprocal", tiles, x, inplace=inplace)


def clamp(tiles: Tiles, low: Any, x: Any, high: Any, inplace: int | None) -> Any:
    return apply("clip", tiles, x, low, high, inplace=inplace)


def scaled(function: str, tiles: Tiles, x: Any, y: Any, scale: Any, inplace: int | None) -> Any:
    """Returns `x ± scale * y`, for the function "add" or "sub". It overwrites `x` where it can."""
    return apply(function, tiles, x, apply("mul", tiles, y, scale), inplace=0)


def convert(
    tiles: Tiles, x: Any, inplace: int | None, new_dtype: Any, weak_type: bool = False
) -> Any:
    """Returns the values of `x` in `new_dtype`. JAX's `weak_type` has no effect."""
    return cast(tiles, x, new_dtype)


def reinterpret(tiles: Tiles, x: Any, inplace: int | None, new_dtype: Any) -> Any:
    """Returns the bits of `x` read as `new_dtype`, which must be of the same size."""
    return _bit_cast(tiles, x, new_dtype)


def select_n(tiles: Tiles, operands: Sequence[Any]) -> list[Any]:
    """Selects case i wherever the first operand is i. False selects the first of two cases."""
    tile_assert(len(operands) > 1, "select_n needs a selector and at least one case")
    which, chosen, *cases = operands
    if which.dtype == BOOL:
        tile_assert(len(cases) == 1, "select_n: a bool chooses between two cases")
        return [apply("where", tiles, which, cases[0], chosen)]
    tile_assert(kind(which.dtype) in "iu", f"select_n cannot choose by a {which.dtype}")
    for number, case in enumerate(cases, 1):
        chosen = apply("where", tiles, apply("greater_equal", tiles, which, number), case, chosen)
    return [chosen]


def rotation2d(tiles: Tiles, operands: Sequence[Any]) -> list[Any]:
    """Returns `c·x - s·y` and `s·x + c·y` for the operands `(c, s)`, `x` and `y`."""
    angle, x, y = expect_operands("rotation2d", operands, 3)
    tile_assert(
        angle.shape[1:] == (2,) and x.shape == y.shape,
        "rotation2d takes a cosine and a sine in one shard, and two shards of one shape",
    )
    if (dtype := x.dtype) != y.dtype or dtype != angle.dtype or kind(dtype) != "f":
        raise TileTypeError("rotation2d needs floats of one type")
    return run_codelet(Rotation2d(dtype), tiles, operands)


def elementwise_primitive(
    name: str, arity: int, body: Callable[..., Any], inplace: int | None = None
) -> Primitive:
    """Returns a primitive that calls `body(tiles, *operands, inplace=inplace, **attributes)`."""

    def lower(tiles: Tiles, operands: Sequence[Any], **attributes: Any) -> list[Any]:
        arguments = tiles, *expect_operands(name, operands, arity)
        check_arguments(name, body, *arguments, inplace=inplace, **attributes)
        return [body(*arguments, inplace=inplace, **attributes)]

    return Primitive(name, lower)


def both_forms(name: str, arity: int, body: Callable[..., Any]) -> tuple[Primitive, Primitive]:
    """Returns the primitive `name`, and its form that may overwrite the first operand."""
    return (
        elementwise_primitive(name, arity, body),
        elementwise_primitive(f"{name}_inplace", arity, body, inplace=0),
    )


def function_forms(name: str, function: str | None = None) -> tuple[Primitive, Primitive]:
    """Returns `both_forms` of an entry of `FUNCTIONS`, by default the one called `name`."""
    function = function or name
    return both_forms(name, FUNCTIONS[function].arity, partial(apply, function))
