"""`ipuc.tile` under JAX's tracing, with JAX's own primitives and enums."""

import re
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

import ipuc
from ipuc import tile
from ipuc.codelets.custom import BODIES

from support import ROOT, normal
from support.xla import MARKS, ipuc_jax, jax, jit, jnp, lax

pytestmark = MARKS
TILES, F16, F32, Vertex = (0, 3), np.float16, np.float32, tile.IpuConvVertexType
WAYS = [partial(jit, checked=True), jit, partial(jit, backend="cpu"), jax.jit]


def product(lhs, rhs, **attributes):
    numbers = ([lhs.ndim - 2], [rhs.ndim - 2]), ([], [])
    operands = (tile.tile_put_sharded(x, TILES) for x in (lhs, rhs))
    return tile.tile_map(lax.dot_general_p, *operands, dimension_numbers=numbers, **attributes)


@pytest.mark.parametrize(
    ("lhs", "rhs", "dtype", "partials", "vertex"),
    [
        *(
            ((n, 8), (m, 8), F32, F32, Vertex.ConvPartial1x1)
            for n, m in [(1, 8), (7, 16), (17, 128)]
        ),
        *(((11, 16), (32, 16), F16, wide, Vertex.ConvPartial1x1) for wide in (F16, F32)),
        *(((n,), (n,), F32, F32, Vertex.ConvPartialHMAC) for n in (2, 16, 128)),
        ((1, 8), (8, 8), F32, None, None),
    ],
)
def test_a_product_on_the_ipu_is_that_on_the_cpu(lhs, rhs, dtype, partials, vertex):
    settings = {"precision": vertex and lax.Precision.DEFAULT, "preferred_element_type": partials}
    function = partial(product, **settings, **({"ipu_vertex_type": vertex} if vertex else {}))
    x, y = (normal(2, *shape).astype(dtype) for shape in (lhs, rhs))
    expected = [np.inner(a.astype(F32), b.astype(F32)) for a, b in zip(x, y, strict=True)]
    for wrap in WAYS:
        found = wrap(function)(x, y)
        assert isinstance(found, tile.TileShardedArray)
        assert (found.tiles, found.dtype) == (TILES, partials or dtype)
        np.testing.assert_allclose(found.array, expected, atol=2e-2 if partials is F16 else 1e-4)


@pytest.mark.parametrize(
    ("rows", "depth", "dtype"), [(16, 7, F32), (15, 8, F32), (16, 16, F32), (16, 32, F16)]
)
def test_a_product_that_the_vertex_cannot_take(rows, depth, dtype):
    function = jit(partial(product, precision=lax.Precision.DEFAULT, preferred_element_type=dtype))
    with pytest.raises(ipuc.Error, match="ConvPartial1x1"):
        function(np.ones((2, 7, depth), dtype), np.ones((2, rows, depth), dtype))


@pytest.mark.parametrize("wrap", [*WAYS, ipuc.jit, lambda function: function])
def test_jax_s_primitives_and_enums_serve_anywhere(wrap):
    def function(x, rows):
        x, rows = (tile.tile_put_sharded(each, TILES) for each in (x, rows))
        x = tile.tile_map(lax.round_p, x, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN)
        numbers, mode = lax.ScatterDimensionNumbers((), (0,), (0,)), lax.GatherScatterMode.CLIP
        return tile.tile_map(
            lax.scatter_add_p, x, rows, x[:, :1], dimension_numbers=numbers, mode=mode
        )

    found = wrap(function)(F32([[2.5, 1], [3.5, 1]]), np.int32([[[0]], [[9]]]))
    assert np.asarray(found).tolist() == [[4, 1], [4, 5]]
    with pytest.raises(KeyError, match="lgamma"):
        tile.tile_map(lax.lgamma_p, found)


@pytest.mark.parametrize("wrap", WAYS)
@pytest.mark.parametrize("loop", [lax.fori_loop, tile.fori_loop])
def test_jax_works_between_tile_ops(wrap, loop):
    def function(x, count):
        def step(_, x):
            shifted = tile.tile_gather(x, [1, 2, 3, 0], x.tiles)
            return tile.tile_map(lax.add_p, shifted, tile.tile_fill([3], 1, F32, x.tiles))

        x = loop(0, count, step, loop(0, 2, step, tile.tile_put_sharded(jnp.exp(x), range(4))))
        x = tile.TileShardedArray.concatenate([x[::-2], x[::2]]).reshape((4, 1, 3)).squeeze()
        return tile.tile_data_barrier(x), jnp.sum(x.array)

    (found, total), x = wrap(function)(given := normal(4, 3), 3), np.roll(np.exp(given), -5, 0) + 5
    assert found.tiles == (3, 1, 0, 2) and total == pytest.approx(x.sum())
    np.testing.assert_allclose(found, x[[3, 1, 0, 2]], 1e-6)


@pytest.mark.parametrize("wrap", WAYS[:3])
def test_a_reference_may_return_jax_s_arrays(wrap):
    with patch.dict(BODIES):
        settings = {
            "inputs": ["x"],
            "outputs": {"y": 0},
            "perf_estimate": 9,
            "gp_filename": "a.cpp",
        }
        sine_p = tile.create_ipu_tile_primitive("sine", "Sine", **settings)
        sine_p.def_impl(jnp.sin)
        jitted = wrap(lambda x: tile.tile_map(sine_p, tile.tile_put_replicated(x, TILES)))
        np.testing.assert_allclose(found := jitted(x := normal(4)), [np.sin(x)] * 2, 1e-6)
    assert found.array.device() == ipuc_jax.devices(jitted.backend)[0]


def test_cycles_seeds_and_factorisations():
    def function(x):
        seeds = tile.tile_get_hw_seeds(TILES)
        first = tile.tile_random_uniform(TILES, 4, F32)
        first, start = tile.ipu_cycle_count(first)
        tile.tile_set_hw_seeds(seeds)
        again, end = tile.ipu_cycle_count(tile.tile_random_uniform(TILES, 4, F32))
        q, rt = tile.ipu_qr(x, jnp.sign(jnp.diag(x)))
        return first, again, end.array - start.array, q.array @ rt.array.T

    first, again, cycles, rebuilt = jit(function)(x := normal(4, 4))
    assert np.array_equal(first, again) and first.array.std() > 0 and cycles[0, 0] > 0
    np.testing.assert_allclose(rebuilt, x, atol=1e-5)


def test_a_loop_of_jax_s_keeps_its_shards_in_place_and_syncs_once():
    def timed(x, count):
        x, start = tile.ipu_cycle_count(tile.tile_put_sharded(x, TILES))
        x, middle = tile.ipu_cycle_count(tile.tile_map(tile.exp_inplace_p, x))
        x = lax.fori_loop(0, count, lambda _, x: tile.tile_map(tile.exp_inplace_p, x), x)
        return start, middle, tile.ipu_cycle_count(x)[1], x

    start, middle, end = (x.array[0, 0] for x in jit(timed)(normal(2, 512), 32)[:3])
    assert 32 * (middle - start) >= 0.95 * (end - middle)


def test_the_manual_runs():
    pytest.importorskip("flax")
    page = (ROOT / "docs" / "guides" / "jax.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["loss"] < 0.1 and names["squares"].tiles == TILES
