"""The primitive that reshapes each shard."""

from collections.abc import Sequence
from typing import Any

from .array import TileShardedArray, as_integers
from .elementwise import expect_operands
from .errors import tile_assert
from .placing import tile_put_sharded
from .primitive import Tiles


def reshape(
    tiles: Tiles,
    operands: Sequence[Any],
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
) -> list[Any]:
    """Lowers `reshape_p`, which first puts a shard's axes in the order `dimensions`."""
    (x,) = expect_operands("reshape", operands, 1)
    if dimensions is not None:
        order = as_integers("the dimensions", dimensions)
        tile_assert(
            sorted(order) == list(range(x.ndim - 1)),
            f"reshape: {order} is no order of the axes of a shard of shape {x.shape[1:]}",
        )
        x = tile_put_sharded(x.transpose(0, *(axis + 1 for axis in order)), tiles).array
    return [TileShardedArray(x, tiles).tile_reshape(new_sizes).array]
