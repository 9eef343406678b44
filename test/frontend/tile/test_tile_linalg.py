"""The factorisations on the tiles, against numpy in float64."""

import numpy as np
import pytest

import ipuc
from ipuc.tile import ipu_eigh, ipu_hessenberg, ipu_qr

from support import normal

SIZES = pytest.mark.parametrize("size", [2, 32, 128])
RUNS = pytest.mark.parametrize("checked", [False, True])


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=1e-4)


def symmetric(size):
    x = np.random.default_rng(size).standard_normal((size, size), np.float32)
    return (x + x.T) / 2


@SIZES
@RUNS
def test_qr(size, checked):
    x = np.random.default_rng(size).standard_normal((size, size), np.float32)
    signs = np.sign(np.diag(x))
    q, rt = ipuc.jit(ipu_qr, checked=checked)(x, signs)
    expected_q, expected_r = np.linalg.qr(x.astype(float))
    flips = signs * np.sign(np.diag(expected_r))
    assert_close(q, expected_q * flips)
    assert_close(rt, expected_r.T * flips)
    assert not np.triu(rt, 1).any()


@SIZES
@RUNS
def test_hessenberg(size, checked):
    x = np.random.default_rng(size).standard_normal((size, size), np.float32)
    q, h = (np.asarray(y, float) for y in ipuc.jit(ipu_hessenberg, checked=checked)(x))
    assert_close(q @ h @ q.T, x)
    assert_close(q.T @ q, np.eye(size))
    assert_close(q[:, 0], np.eye(size)[0])  # which makes the factors unique, but for signs
    assert not np.tril(h, -2).any()


@SIZES
@RUNS
def test_eigh(size, checked):
    x = symmetric(size)
    vectors, values = ipuc.jit(ipu_eigh, checked=checked)(x)
    expected_values, expected_vectors = np.linalg.eigh(x.astype(float))
    assert_close(values, expected_values)
    assert_close(vectors * np.sign((vectors * expected_vectors).sum(0)), expected_vectors)


@pytest.mark.parametrize(
    "spectrum", [np.logspace(-12, 0, 32), np.repeat([-1, 0, 1, 1 + 1e-5], 8)], ids=["ill", "ties"]
)
def test_eigh_converges_unless_it_is_given_a_count(spectrum):
    q = np.linalg.qr(symmetric(32).astype(float))[0]
    x = (q * spectrum @ q.T).astype(np.float32)
    vectors, values = ipu_eigh(x)
    np.testing.assert_allclose(values, spectrum, rtol=0, atol=3e-6)
    np.testing.assert_allclose(x @ vectors, vectors * values, rtol=0, atol=3e-6)
    assert abs(ipu_eigh(x, num_iters=1)[1] - spectrum).max() > 1e-4


@pytest.mark.parametrize(
    ("options", "matrix"),
    [
        ({}, lambda x: np.tril(x) + np.tril(x, -1).T),
        ({"lower": False}, lambda x: np.triu(x) + np.triu(x, 1).T),
        ({"symmetrize_input": True, "sort_eigenvalues": False}, lambda x: (x + x.T) / 2),
    ],
)
def test_eigh_reads_the_triangle_that_it_is_told_to(options, matrix):
    x = normal(6, 6)
    vectors, values = ipu_eigh(x, num_iters=6, **options)
    assert_close(vectors * values @ vectors.T, matrix(x))


@pytest.mark.parametrize(
    "x", [np.zeros((4, 4)), np.eye(4), np.ones((4, 4)), symmetric(4) * 1e25, symmetric(4) * 1e-25]
)
def test_singular_repeated_and_extreme_values(x):
    scale = abs(x).max() or 1
    q, rt = map(np.asarray, ipu_qr(x, np.ones(4)))
    assert_close(q @ rt.T / scale, x / scale)
    q, h = map(np.asarray, ipu_hessenberg(x))
    assert_close(q @ h @ q.T / scale, x / scale)
    vectors, values = ipu_eigh(x)
    assert_close(values / scale, np.linalg.eigvalsh(x) / scale)
    assert_close(vectors.T @ vectors, np.eye(4))


@pytest.mark.parametrize("options", [{"backend": "cpu"}, {"target": ipuc.Target(tiles=4)}])
def test_on_the_host_and_on_fewer_tiles_than_rows(options):
    x = symmetric(6)
    (q, rt), (_, values) = ipuc.jit(
        lambda x: (ipu_qr(x, np.ones(6, np.float32)), ipu_eigh(x)), **options
    )(x)
    assert_close(q.array @ rt.array.T, x)
    assert_close(values, np.linalg.eigvalsh(x))


@pytest.mark.parametrize("shape", [(4, 6), (4,), (5, 5), (1026, 1026)])
def test_bad_shapes(shape):
    with pytest.raises(AssertionError, match="the matrix must"):
        ipu_eigh(np.zeros(shape, np.float32))
