"""Holds a function under `ipuc.jax.jit` to what XLA computes."""

import numpy as np
import pytest

jax = pytest.importorskip("jax", reason="JAX is absent: install the extra 'jax'")
jnp, lax = jax.numpy, jax.lax
ipuc_jax = pytest.importorskip("ipuc.jax")
jit = ipuc_jax.jit
MARKS = pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::ipuc.CompileWarning")


def assert_alike(found, expected, tolerance=1e-5, of_largest=True):
    """Floats may be off by a share of themselves or, by default, of their largest element."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(x, jax.Array) and (x.shape, x.dtype) == (y.shape, y.dtype)
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            x, y = map(jax.random.key_data, (x, y))
        if not jnp.issubdtype(x.dtype, jnp.floating):
            np.testing.assert_array_equal(x, y)
            continue
        share = max(tolerance, 4 * float(jnp.finfo(x.dtype).eps))
        x, y = np.asarray(x, float), np.asarray(y, float)
        size = np.abs(y[np.isfinite(y)]).max(initial=0) if of_largest else 0
        np.testing.assert_allclose(x, y, share, share * size + 1e-37)


def assert_as_xla(function, *arguments, tolerance=1e-5, of_largest=True, tiles=4, **options):
    """Checks the fast and the checked run, and returns the report."""
    expected = jax.jit(function)(*arguments)
    for checked in False, True:
        jitted = jit(function, checked=checked, tiles=tiles, **options)
        assert_alike(jitted(*arguments), expected, tolerance, of_largest)
    return jitted.report()
