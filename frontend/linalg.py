"""QR, Hessenberg and symmetric eigendecompositions, written with the primitives of `ipuc.tile`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from . import ops, tile
from .jit import jit
from .ops.control import counted_loop
from .tile import TileShardedArray as Sharded
from .tile import tile_map, tile_put_replicated, tile_put_sharded
from .tile.array import as_integers
from .tile.errors import tile_assert

__all__ = ["ipu_eigh", "ipu_hessenberg", "ipu_qr"]

_MAX_SIZE = 1024
_MAX_SWEEPS = 1000
_EPSILON = float(np.finfo(np.float32).eps)

_add, _sub, _mul, _div, _abs, _max, _sqrt, _less, _equal, _select = (
    partial(tile_map, primitive)
    for primitive in (
        *(tile.add_p, tile.sub_p, tile.mul_p, tile.div_p, tile.abs_p, tile.max_p, tile.sqrt_p),
        *(tile.lt_p, tile.eq_p, tile.select_n_p),
    )
)
_sum = partial(tile_map, tile.reduce_sum_p, axes=(-1,))


def _number(value: float, like: Sharded) -> Sharded:
    return tile.tile_fill((), value, like.dtype, like.tiles)


def _where(condition: Sharded, x: Sharded) -> Sharded:
    """Returns `x` where `condition` holds, and zero elsewhere."""
    return _select(condition, _number(0, x), x)


def _nonzero(x: Sharded) -> Sharded:
    """Returns `x` with one in place of zero, so that it can divide."""
    return _select(_equal(x, _number(0, x)), x, _number(1, x))


def _with_sign_of(x: Sharded, sign: Sharded) -> Sharded:
    return _select(_less(sign, _number(0, sign)), x, tile_map(tile.neg_p, x))


def _square_matrix(x: Any) -> Any:
    """Returns `x` in float32, after checking that it is square and not too large."""
    shape = x.shape
    tile_assert(
        len(shape) == 2 and 0 < shape[0] == shape[1] <= _MAX_SIZE,
        f"the matrix must be square, of up to {_MAX_SIZE} rows, not of shape {shape}",
    )
    return ops.cast(x.array if isinstance(x, Sharded) else x, np.float32)


def _tiles(first: int, count: int) -> list[int]:
    """Returns `count` tiles from `first` on. Past the device's last tile, they start again."""
    available = tile.tile_fill((), 0, np.int32, [0]).device().num_tiles
    return [number % available for number in range(first, first + count)]


def _householder(column: Sharded, start: Any) -> Any:
    """Returns the v for which `1 - v vᵀ` clears `column` below `start`, or zero if it is clear."""
    tiles, shape = column.tiles, column.tile_shape
    row = tile_map(tile.iota_p, tiles=tiles, dtype=np.int32, shape=shape)
    first = tile_put_replicated(start, tiles)
    x = _where(tile_map(tile.ge_p, row, first), column)
    # Scaled first, so that the squares neither overflow nor vanish.
    x = _div(x, _nonzero(tile_map(tile.reduce_max_p, _abs(x), axes=(-1,))))
    squares, is_head = _mul(x, x), _equal(row, first)
    norm = _with_sign_of(_sqrt(_sum(squares)), _sum(_where(is_head, x)))
    v = _select(is_head, x, _add(x, norm))
    v = _div(v, _nonzero(_sqrt(_mul(_sum(_mul(v, v)), _number(0.5, v)))))
    is_clear = _equal(_sum(_where(_less(first, row), squares)), _number(0, v))
    return _select(is_clear, v, _number(0, v)).array[0]


def _reflected(rows: Sharded, v: Any) -> Sharded:
    """Returns `rows (1 - v vᵀ)`. Each tile does its own row."""
    copies = tile_put_replicated(v, rows.tiles)
    return tile_map(tile.scaled_sub_p, rows, copies, _sum(_mul(rows, copies)))


def _row(rows: Sharded, index: Any) -> Sharded:
    return tile_put_replicated(rows.array[index], rows.tiles[:1])


def _up_to_diagonal(rows: Sharded, offset: int) -> Sharded:
    """Returns `rows` with exact zeros where the reflections left rounding errors."""
    return _where(
        tile.tile_constant_sharded(np.tri(len(rows), k=offset, dtype=bool), rows.tiles), rows
    )


@jit
def ipu_qr(x: Any, xsdiag: Any) -> tuple[Sharded, Sharded]:
    """Returns Q and Rᵀ, a row on each tile, where Q is orthogonal, R upper triangular and Q R = x.

    R's diagonal is negative where `xsdiag` is, and nowhere else.
    """
    size = len(x := _square_matrix(x))
    tile_assert(xsdiag.shape == (size,), f"xsdiag must hold {size} signs, not {xsdiag.shape}")

    def clear_column(index: Any, factors: Sequence[Sharded]) -> list[Sharded]:
        v = _householder(_row(factors[1], index), index)
        return [_reflected(rows, v) for rows in factors]

    q = tile.tile_sharded_identity(x.dtype, _tiles(size, size))
    q, rt = tile.fori_loop(0, size - 1, clear_column, [q, tile_put_sharded(x.T, _tiles(0, size))])
    diagonal = _sum(_mul(rt, tile.tile_sharded_identity(x.dtype, rt.tiles))).array
    is_kept = (diagonal < 0) == (ops.cast(xsdiag, x.dtype) < 0)
    signs = ops.cast(ops.where(is_kept, 1, -1), x.dtype)
    q, rt = (_mul(rows, tile_put_replicated(signs, rows.tiles)) for rows in (q, rt))
    return q, _up_to_diagonal(rt, 0)


@jit
def ipu_hessenberg(x: Any) -> tuple[Sharded, Sharded]:
    """Returns Q and H, a row on each tile, where Q is orthogonal and Q H Qᵀ = x.

    H is zero below its first subdiagonal, and so tridiagonal if `x` is symmetric.
    """
    size = len(x := _square_matrix(x))
    tiles = _tiles(0, size)

    def clear_column(index: Any, factors: Sequence[Sharded]) -> list[Sharded]:
        v = _householder(_row(factors[1], index), index + 1)
        q, ht = (_reflected(rows, v) for rows in factors)
        # The reflection from the other side sums over the tiles.
        own = tile_put_sharded(v, tiles)
        total = tile_put_replicated(ops.sum(_mul(ht, own).array, axis=0), tiles)
        return [q, tile_map(tile.scaled_sub_p, ht, total, own)]

    q = tile.tile_sharded_identity(x.dtype, _tiles(size, size))
    q, ht = tile.fori_loop(0, size - 2, clear_column, [q, tile_put_sharded(x.T, tiles)])
    return q, tile_put_sharded(_up_to_diagonal(ht, 1).array.T, tiles)


def _element(rows: Sharded, columns: range) -> Sharded:
    """Returns, on each tile, the element of its row in its own one of `columns`."""
    index = tile.tile_constant_sharded(np.array(columns, np.int32).reshape(-1, 1, 1), rows.tiles)
    numbers = tile.GatherDimensionNumbers((), (0,), (0,))
    picked = tile_map(tile.gather_p, rows, index, dimension_numbers=numbers, slice_sizes=(1,))
    return picked.squeeze()


def _jacobi_rotation(pp: Sharded, qq: Sharded, pq: Sharded) -> Sharded:
    """Returns the cosine and the sine that make the symmetric `[[pp, pq], [pq, qq]]` diagonal."""
    gap = _mul(_sub(qq, pp), _number(0.5, pq))
    scale = _nonzero(_max(_abs(gap), _abs(pq)))
    gap, pq = _div(gap, scale), _div(pq, scale)
    radius = _with_sign_of(_sqrt(_add(_mul(gap, gap), _mul(pq, pq))), gap)
    tangent = _div(pq, _nonzero(_add(gap, radius)))
    cosine = tile_map(tile.rsqrt_p, _add(_mul(tangent, tangent), _number(1, pq)))
    return tile_put_sharded(ops.stack([cosine.array, _mul(tangent, cosine).array], 1), pq.tiles)


def _jacobi_round(_: Any, matrices: Sequence[Sharded]) -> list[Sharded]:
    """Rotates each row i of the first half against row i of the second, and changes partners.

    Both rows of a pair lie on one tile. After one round fewer than there are rows, all have met.
    """
    a, vt = matrices
    half, tiles = len(a) // 2, a.tiles
    first, second = range(half), range(half, 2 * half)
    p, q = a[:half], a[half:]
    angle = _jacobi_rotation(_element(p, first), _element(q, second), _element(p, second))
    # Row 0 stays, and the others move on around a ring.
    moved = [0, half, *first[1:-1], *second[1:], half - 1] if half > 1 else [0, 1]

    def rotated(rows: Sharded) -> Sharded:
        pair = tile_map(tile.rotation2d_p, angle, rows[:half], rows[half:])
        return tile.tile_gather(Sharded.concatenate(pair), moved, tiles)

    return [rotated(tile_put_sharded(rotated(a).array.T, tiles)), rotated(vt)]


def _ascending_order(values: Any) -> Any:
    """Returns the positions of `values`, from the least to the greatest."""
    position = np.arange(len(values), dtype=np.int32)
    is_tie = (values == values[:, None]) & (position < position[:, None])
    rank = ops.sum(ops.cast((values < values[:, None]) | is_tie, np.int32), axis=1)
    return ops.argmax(ops.cast(rank == position[:, None], np.int32), axis=1)


def _off_diagonal_share(a: Any) -> Any:
    """Returns the norm of what lies off the diagonal of `a`, as a share of the whole norm."""
    # Scaled first, so that the squares neither overflow nor vanish.
    largest = abs(a).max()
    squares = ops.square(a / ops.where(largest == 0, 1, largest))
    off = ops.where(np.eye(len(a), dtype=bool), 0, squares)
    return ops.sqrt(off.sum() / ops.maximum(squares.sum(), 1))


def _converged(sweep: Callable[..., list[Sharded]], start: list[Sharded]) -> list[Sharded]:
    """Repeats `sweep` until the first matrix is diagonal, to within rounding.

    In exact arithmetic each sweep shrinks what is off the diagonal. Once one does not, only
    rounding errors are left.
    """

    def step(index: Any, matrices: list[Sharded], before: Any, _: Any) -> tuple[Any, ...]:
        share = _off_diagonal_share((matrices := sweep(index, matrices))[0].array)
        return matrices, share, (share > _EPSILON) & (share < before)

    return counted_loop(_MAX_SWEEPS, step, (start, np.inf, True), lambda state: state[2])[0]


@jit(static_argnums=(1, 2, 3, 4))
def _eigh(x: Any, lower: bool, symmetrize: bool, sort: bool, sweeps: int | None) -> tuple[Any, Any]:
    size = len(x := _square_matrix(x))
    tile_assert(size % 2 == 0, f"the matrix must have an even number of rows, not {size}")
    is_read = np.tri(size, dtype=bool)
    x = x / 2 + x.T / 2 if symmetrize else ops.where(is_read if lower else is_read.T, x, x.T)
    tiles = _tiles(0, size // 2) * 2

    def sweep(_: Any, matrices: Sequence[Sharded]) -> list[Sharded]:
        # Rounding would build up, so each sweep makes the vectors orthonormal and starts from x.
        vt = matrices[1].array
        vt = vt + (np.eye(size, dtype=x.dtype) - vt @ vt.T) @ vt / 2
        start = [tile_put_sharded(rows, tiles) for rows in (vt @ x @ vt.T, vt)]
        return tile.fori_loop(0, size - 1, _jacobi_round, start)

    start = [tile_put_sharded(x, tiles), tile.tile_sharded_identity(x.dtype, tiles)]
    a, vt = _converged(sweep, start) if sweeps is None else tile.fori_loop(0, sweeps, sweep, start)
    values, vectors = _element(a, range(size)).array, vt.array
    if sort:
        order = _ascending_order(values)
        values, vectors = values[order], vectors[order]
    return vectors.T, values


def ipu_eigh(
    x: Any,
    *,
    lower: bool = True,
    symmetrize_input: bool = False,
    sort_eigenvalues: bool = True,
    num_iters: int | None = None,
) -> tuple[Any, Any]:
    """Returns the eigenvectors of a symmetric matrix, as columns, and its eigenvalues.

    lower: whether the lower triangle is read, or the upper.
    symmetrize_input: whether the mean of both triangles is read instead.
    num_iters: the number of Jacobi sweeps. By default they go on until float32's accuracy.
    """
    if num_iters is not None:
        (num_iters,) = as_integers("num_iters", [num_iters])
        tile_assert(0 <= num_iters <= _MAX_SWEEPS, f"num_iters must be from 0 to {_MAX_SWEEPS:,}")
    return _eigh(x, lower, symmetrize_input, sort_eigenvalues, num_iters)
