"""Shards, and the ways to run a function of `ipuc.tile`."""

import numpy as np

import ipuc
from ipuc.tile import tile_put_sharded

TILES = (3, 0, 3)
RNG = np.random.default_rng(0)
X, Y = RNG.uniform(0.5, 2, (2, 3, 4, 5)).astype(np.float32)
INTS = RNG.integers(-50, 50, (3, 4, 5)).astype(np.int32)
WAYS = {
    "fast": ipuc.jit,
    "checked": ipuc.jit(checked=True),
    "cpu": ipuc.jit(backend="cpu"),
    "numpy": lambda function: function,
}


def put(x):
    return tile_put_sharded(x, TILES)


def assert_same(found, expected):
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(x), y, rtol=1e-5, strict=True)
