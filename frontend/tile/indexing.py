"""The primitives that read or update rows of a shard, at indices known only at run time."""

import math
from collections.abc import Sequence
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...codelets.combiners import Updater
from ...codelets.indexing import MultiSlice, MultiUpdate, ResolveIndices
from ...target.dtypes import kind
from .elementwise import apply, expect_operands
from .errors import TileNotImplementedError, tile_assert
from .primitive import Primitive, Tiles, run_codelet


class GatherDimensionNumbers(NamedTuple):
    """JAX's description of a gather's axes. Only whole rows of axis 0 are supported."""

    offset_dims: Sequence[int]
    collapsed_slice_dims: Sequence[int]
    start_index_map: Sequence[int]


class ScatterDimensionNumbers(NamedTuple):
    """JAX's description of a scatter's axes. Only whole rows of axis 0 are supported."""

    update_window_dims: Sequence[int]
    inserted_window_dims: Sequence[int]
    scatter_dims_to_operand_dims: Sequence[int]


class GatherScatterMode(Enum):
    """What happens at an index out of range. With `PROMISE_IN_BOUNDS` or no mode, the run stops."""

    CLIP = "clip"
    FILL_OR_DROP = "drop"
    PROMISE_IN_BOUNDS = "promise_in_bounds"


def _mode(mode: Any) -> GatherScatterMode:
    known: dict[Any, GatherScatterMode] = {
        key: m for m in GatherScatterMode for key in (m, m.value)
    }
    known |= {None: GatherScatterMode.PROMISE_IN_BOUNDS, "fill": GatherScatterMode.FILL_OR_DROP}
    tile_assert(mode in known, f"there is no mode {mode!r} for indices out of range")
    return known[mode]


def _require_rows(name: str, table: Any, numbers: Sequence[Sequence[int]]) -> None:
    """Raises an error unless the dimension numbers select whole rows of axis 0."""
    tile_assert(table.ndim > 1, f"{name}: a scalar shard has no rows")
    expected = (tuple(range(1, table.ndim - 1)), (0,), (0,))
    if tuple(map(tuple, numbers[:3])) != expected:
        raise TileNotImplementedError(
            f"{name} works on whole rows of axis 0: the dimension numbers must be {expected}"
        )


def _row_positions(
    name: str, tiles: Tiles, indices: Any, rows: int, mode: GatherScatterMode
) -> Any:
    """Returns `indices` as row positions, with those out of range treated as `mode` says."""
    tile_assert(
        kind(indices.dtype) in "iu" and indices.shape[2:] == (1,),
        f"{name}: the indices must be integers of shape (n, 1), "
        f"not {indices.dtype} of shape {indices.shape[1:]}",
    )
    indices = indices.reshape(indices.shape[:2])
    if mode is GatherScatterMode.CLIP:
        indices = apply("clip", tiles, indices, 0, min(rows - 1, np.iinfo(indices.dtype).max))
    codelet = ResolveIndices(indices.dtype, rows, mode is GatherScatterMode.FILL_OR_DROP)
    return run_codelet(codelet, tiles, [indices])[0]


def _as_table(x: Any) -> Any:
    """Reshapes each shard to `[1, rows, row size]`, as the indexing codelets take it."""
    return x.reshape((x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))


def gather(
    tiles: Tiles,
    operands: Sequence[Any],
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: Any = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
) -> list[Any]:
    """Lowers `gather_p`, which reads the indexed rows of each shard."""
    table, indices = expect_operands("gather", operands, 2)
    _require_rows("gather", table, dimension_numbers)
    if tuple(slice_sizes) != (row := (1, *table.shape[2:])):
        raise TileNotImplementedError(f"gather takes whole rows: slice_sizes must be {row}")
    if (mode := _mode(mode)) is GatherScatterMode.FILL_OR_DROP:
        raise TileNotImplementedError("gather cannot fill; use the mode CLIP or PROMISE_IN_BOUNDS")
    positions = _row_positions("gather", tiles, indices, table.shape[1], mode)
    (taken,) = run_codelet(MultiSlice(table.dtype), tiles, [_as_table(table), positions])
    return [taken.reshape((*positions.shape, *table.shape[2:]))]


def _scatter(
    name: str,
    updater: Updater,
    tiles: Tiles,
    operands: Sequence[Any],
    dimension_numbers: ScatterDimensionNumbers,
    mode: Any = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    update_jaxpr: Any = None,
    update_consts: Any = (),
) -> list[Any]:
    table, indices, updates = expect_operands(name, operands, 3)
    _require_rows(name, table, dimension_numbers)
    positions = _row_positions(name, tiles, indices, table.shape[1], _mode(mode))
    shape = (positions.shape[1], *table.shape[2:])
    tile_assert(
        (updates.shape[1:], updates.dtype) == (shape, table.dtype),
        f"{name}: the updates must be {table.dtype} of shape {shape}, "
        f"not {updates.dtype} of shape {updates.shape[1:]}",
    )
    codelet = MultiUpdate(updater, table.dtype)
    (updated,) = run_codelet(codelet, tiles, [_as_table(table), positions, _as_table(updates)], 0)
    return [updated.reshape(table.shape)]


def scatter_primitive(name: str, updater: Updater) -> Primitive:
    """Returns a primitive that combines updates into the indexed rows with `updater`."""
    return Primitive(name, partial(_scatter, name, updater))
