"""A Householder QR across tiles, with two custom vertices. See docs/guides/tile-programming.md."""

import numpy as np

import ipuc
from ipuc import tile


def householder(column, *, start):
    """The unit vector whose reflection clears `column` below `start`, or zero if it is clear."""
    v = np.zeros_like(column)
    if not column[start + 1 :].any():
        return v
    # Scaled first, so that the squares neither overflow nor vanish.
    v[start:] = column[start:] / np.abs(column[start:]).max()
    v[start] += np.copysign(np.linalg.norm(v), v[start])
    return v / np.linalg.norm(v)


def reflect(x, v):
    return x - 2 * (x * v).sum(axis=-1, keepdims=True) * v


householder_p = tile.create_ipu_tile_primitive(
    "householder",
    "Householder<{column}>",
    inputs=["column"],
    outputs={"v": 0},
    body=householder,
    perf_estimate=lambda column: 100 + 3 * column.size,
)


@tile.declare_ipu_tile_primitive("Reflect<{x}>", body=reflect, batched=True)
def reflect_p(x, v):
    return {"x": x}, None, None, 50 + x.size


def qr(a):
    """An orthogonal Q and an upper triangular R whose product is `a`."""
    rows, columns = a.shape
    r_tiles, q_tiles = range(columns), range(columns, columns + rows)
    rt = tile.tile_put_sharded(a.T, r_tiles)
    q = tile.tile_sharded_identity(a.dtype, q_tiles)
    for k in range(min(rows - 1, columns)):
        v = tile.tile_map(householder_p, rt[k], start=k).array[0]
        rt = tile.tile_map(reflect_p, rt, tile.tile_put_replicated(v, r_tiles))
        q = tile.tile_map(reflect_p, q, tile.tile_put_replicated(v, q_tiles))
    return q.array, rt.array.T


if __name__ == "__main__":
    a = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    on_tiles = ipuc.jit(qr)
    q, r = on_tiles(a)
    print(f"largest error of Q R: {np.abs(q @ r - a).max():.1e}")
    print(f"estimated cycles: {on_tiles.report()['cycles']['total']:,}")
