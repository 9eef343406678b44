"""Maps a primitive over the tiles, and repeats such work in a loop."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ...errors import ExecutionError, InvalidInputError
from ...target.dtypes import INT32, INT64, Array
from .. import ops
from ..ops.control import counted_loop
from ..python_numbers import checked_convert
from ..staging import staged, stager_for
from ..trace import Tracer, current_trace
from ..values import as_tracer, convert
from .array import TileShardedArray, as_integers, as_tiles, require_sharded
from .errors import tile_assert
from .jax_names import own_attribute, own_primitive
from .placing import barrier
from .primitive import Primitive, Tiles, tracing_for_tiles


def _common_tiles(name: str, arrays: Sequence[TileShardedArray], tiles: Any) -> Tiles:
    """Returns the tiles of a `tile_map`, after checking that every operand lies on them."""
    tile_assert(arrays or tiles is not None, f"{name}: without operands, tile_map needs `tiles`")
    common = arrays[0].tiles if tiles is None else as_tiles(tiles)
    for number, x in enumerate(arrays):
        if x.tiles != common:
            other = "operand 0 is on" if tiles is None else "`tiles` is"
            raise InvalidInputError(
                f"{name}: the operands must be on the same tiles, but operand {number} is on "
                f"{x.tiles} and {other} {common}; move it with tile_put_sharded"
            )
    return common


def _map_on_numpy(
    primitive: Primitive, count: int, operands: Sequence[Any], attributes: Mapping[str, Any]
) -> Sequence[Any]:
    """Evaluates `primitive` on `count` shards: now or, under a trace, in a host callback."""

    def one_tile(*shards: Array) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            made = primitive.evaluate(*shards, **attributes)
        return cast(Sequence[Any], made) if isinstance(made, tuple | list) else [made]

    def all_tiles(*arrays: Array) -> tuple[Array, ...]:
        rows = [one_tile(*(x[row, ...] for x in arrays)) for row in range(count)]
        return tuple(map(np.stack, zip(*rows, strict=True)))

    if current_trace() is None:
        return all_tiles(*operands)
    # One shard shows the types of the results. Zero is a safe index, and one a safe divisor.
    try:
        made = one_tile(*(np.zeros(x.shape[1:], x.dtype) for x in operands))
    except ExecutionError:
        made = one_tile(*(np.ones(x.shape[1:], x.dtype) for x in operands))
    samples = map(np.asarray, made)
    returns = [np.broadcast_to(sample, (count, *sample.shape)) for sample in samples]
    all_tiles.__name__ = primitive.name
    return cast(Sequence[Any], ops.callback(all_tiles, *operands, returns=returns))


@staged
def tile_map(
    primitive: Primitive | None,
    *arrays: TileShardedArray,
    tiles: Sequence[int] | None = None,
    sync: bool = False,
    **attributes: Any,
) -> Any:
    """Runs `primitive` on each tile's shards, and returns its result, or a tuple of several.

    tiles: where it runs, if there are no arrays to show that.
    sync: whether all earlier work ends first.
    """
    if primitive is None:
        return arrays
    primitive = own_primitive(primitive)
    attributes = {name: own_attribute(value) for name, value in attributes.items()}
    require_sharded(primitive.name, arrays)
    common = _common_tiles(primitive.name, arrays, tiles)
    operands = [x.array for x in (barrier(arrays) if sync and arrays else arrays)]
    if tracing_for_tiles():
        made = primitive.lower(common, list(map(as_tracer, operands)), **attributes)
    else:
        made = _map_on_numpy(primitive, len(common), operands, attributes)
    results = tuple(TileShardedArray(x, common) for x in made)
    return results[0] if len(results) == 1 else results


def _loop_bound(bound: Any) -> Any:
    """Returns a bound of `fori_loop` as an int or a tracer. It must be int32, like the index."""
    if not isinstance(bound, Tracer):
        (number,) = as_integers("the bounds of fori_loop", [bound])
        tile_assert(-(2**31) <= number < 2**31, f"fori_loop: the bound {number} is no int32")
        return number
    if bound.shape or bound.dtype.kind not in "iu":
        raise InvalidInputError(f"fori_loop: a bound must be one integer, not a {bound.spec}")
    return checked_convert(bound, INT32)


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    """Runs `value = body(index, value)` for each int32 index from `lower` up to `upper`.

    Under a trace the loop stays in the program, and the bounds may be traced. The body must keep
    the value's containers, types and tiles.
    """
    if stager := stager_for(lower, upper, init):
        return stager.fori_loop(lower, upper, body, init)
    lower, upper = _loop_bound(lower), _loop_bound(upper)
    if current_trace() is None:
        for index in range(lower, upper):
            init = body(np.int32(index), init)
        return init
    start = convert(lower, INT32)
    if isinstance(lower, Tracer) or isinstance(upper, Tracer):
        count = convert(upper, INT64) - convert(lower, INT64)
    else:
        count = len(range(lower, upper))

    def step(iteration: Tracer, value: Any) -> tuple[Any]:
        return (body(convert(iteration, INT32) + start, value),)

    return counted_loop(count, step, (init,))[0]
