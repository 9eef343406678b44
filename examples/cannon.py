"""Cannon's matrix product on tiles, beside the planner's. See docs/guides/tile-programming.md."""

from functools import partial

import numpy as np

import ipuc
from ipuc import tile

multiply = partial(
    tile.tile_map, tile.dot_general_p, dimension_numbers=(([1], [1]), ([], [])), in_groups=True
)


def blocks(x, side):
    """The side x side blocks of a matrix, row by row."""
    rows, columns = x.shape[0] // side, x.shape[1] // side
    return x.reshape(side, rows, side, columns).transpose(0, 2, 1, 3).reshape(-1, rows, columns)


def skewed(a, b, side):
    """The first blocks of each tile (i, j): A[i, i + j], and B[i + j, j] transposed."""
    i, j = np.divmod(np.arange(side * side), side)
    k = (i + j) % side
    return blocks(a, side)[i * side + k], blocks(b.T, side)[j * side + k]


def cannon(a, b, *, side, loop=tile.fori_loop):
    """The blocks of A B, from `skewed` blocks. A moves left and B up, past sums that stay."""
    tiles = range(side * side)
    i, j = np.divmod(tiles, side)
    right, below = i * side + (j + 1) % side, (i + 1) % side * side + j

    def step(_, carried):
        a, b, sums = carried
        a, b = tile.tile_gather(a, right, tiles), tile.tile_gather(b, below, tiles)
        return a, b, multiply(a, b, sums)

    a, b = tile.tile_put_sharded(a, tiles), tile.tile_put_sharded(b, tiles)
    return loop(1, side, step, (a, b, multiply(a, b)))[2].array


def unrolled(lower, upper, body, value):
    """As `tile.fori_loop`, with a copy of the body in the program for each index."""
    for index in range(lower, upper):
        value = body(index, value)
    return value


def compare(size, side):
    """Prints what a product of float16 matrices costs, in both forms and as the planner has it."""
    a, b = np.zeros((2, size, size), np.float16)
    shards = skewed(a, b, side)
    reports = {
        "Cannon's loop": ipuc.jit(partial(cannon, side=side)).report(*shards),
        "unrolled": ipuc.jit(partial(cannon, side=side, loop=unrolled)).report(*shards),
        "the planner": ipuc.jit(lambda a, b: a @ b, partials="float16").report(a, b),
    }
    print(f"{size} x {size}, on {side} x {side} tiles")
    for name, report in reports.items():
        cycles, memory = report["cycles"]["total"], report["memory"]["peak_tile_bytes"]
        print(f"  {name:14}{cycles:10,} cycles{memory:9,} bytes on the fullest tile")


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    product = ipuc.jit(partial(cannon, side=4), checked=True)(*skewed(a, b, 4))
    print(f"largest error on 4 x 4 tiles: {np.abs(product - blocks(a @ b, 4)).max():.1e}")
    compare(1216, 38)
    compare(4256, 38)
