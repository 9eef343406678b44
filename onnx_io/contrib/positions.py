"""Tables that are looked up by position, and onnxruntime's rotary embedding."""

from ...dialects.base import require
from ..builder import Builder, Extent, Value
from .table import contrib_op


def rows_at(table: Value, positions: Value | None, length: Extent) -> Value:
    """The rows of `table` at `positions`, of shape [batch, length]. None stands for 0, 1, …"""
    if positions:
        return table.builder.op("Gather", table, positions)
    rows = table.extent(0)
    if isinstance(rows, int) and isinstance(length, int):
        require(length <= rows, f"its table has {rows} positions, too few for {length} tokens")
    return table.slice(0, 0, length).unsqueeze(0)


def rotate(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """`x`, of shape [batch, heads, length, size], turned by [batch or 1, length, pairs] angles.

    The elements of a head that lie beyond the pairs stay as they are.
    """
    b, pairs = x.builder, cos.size(-1)
    if isinstance(size := x.extent(-1), int):
        require(2 * pairs <= size, f"{pairs} angles are too many for a head of {size}")
    angles = (table.cast(x.dtype) for table in (cos, sin))
    settings = {"interleaved": interleaved, "rotary_embedding_dim": 2 * pairs}
    return b.op("RotaryEmbedding", x, *angles, **settings)


def split_heads(x: Value, heads: int) -> Value:
    """[batch, length, heads * size] as [batch, heads, length, size]."""
    require(x.has_shape(None, None, None), f"{x.ssa.type} should have three axes")
    hidden = x.extent(2)
    divides = heads > 0 and (not isinstance(hidden, int) or hidden % heads == 0)
    require(divides, f"a width of {hidden} does not make {heads} heads")
    return _regroup(x, heads, hidden // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Value) -> Value:
    """The inverse of `split_heads`."""
    return _regroup(x.transpose(0, 2, 1, 3), x.extent(1) * x.extent(3))


def _regroup(x: Value, *extents: Extent) -> Value:
    """`x` reshaped after its first two axes. Should those be open, the others stay known."""
    return x.builder.op("Reshape", x, x.builder.ints(0, 0, *extents))


@contrib_op(
    "RotaryEmbedding", "input position_ids cos_cache sin_cache", "output", only={"scale": 1.0}
)
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
) -> Value:
    require(not rotary_embedding_dim or num_heads > 0, "rotary_embedding_dim needs num_heads")
    pairs = rotary_embedding_dim // 2 or cos.size(-1)
    require(0 < pairs <= cos.size(-1), f"the caches have too few angles for {pairs} pairs")
    heads = x if x.rank == 4 else split_heads(x, num_heads or x.size(-1) // (2 * pairs))
    length = heads.extent(2)
    if positions.rank < 2:
        require(not positions.rank or positions.has_shape(1), "a first position must be one value")
        positions = positions.reshape(1, 1) + b.range(length)
    if pairs < cos.size(-1):
        # onnxruntime steps through a wider cache by the number of pairs, not by its rows.
        count = cos.extent(0) * pairs
        cos, sin = (t.reshape(-1).slice(0, 0, count).reshape(-1, pairs) for t in (cos, sin))
    angles = (rows_at(table, positions, length) for table in (cos, sin))
    y = rotate(heads, *angles, interleaved=interleaved)
    return y if x.rank == 4 else merge_heads(y)
