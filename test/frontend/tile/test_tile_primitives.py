"""The scans, rotations, seeds and references of `ipuc.tile`, against numpy."""

import numpy as np
import pytest

import ipuc
from ipuc import tile
from ipuc.tile import tile_map

from support.tiles import INTS, TILES, WAYS, X, Y, assert_same, put

ALL_WAYS = pytest.mark.parametrize("jit", WAYS.values(), ids=WAYS)
SEEDS = np.arange(72, dtype=np.uint32).reshape(3, 6, 4)


@ALL_WAYS
@pytest.mark.filterwarnings("error")
def test_float64_narrows(jit):
    def function(x):
        return tile_map(tile.add_p, put(x), tile.tile_constant_replicated(np.ones(5), TILES))

    assert_same([jit(function)(X.astype(float))], [X + 1])


@ALL_WAYS
@pytest.mark.parametrize("x", [X, INTS])
@pytest.mark.parametrize(("axis", "reverse"), [(0, False), (1, True), (-2, True)])
def test_running_results(jit, x, axis, reverse):
    ufuncs = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
    primitives = [getattr(tile, f"cum{name}_p") for name in ufuncs]
    found = jit(lambda x: [tile_map(p, put(x), axis=axis, reverse=reverse) for p in primitives])(x)
    flipped = (axis % 2 + 1,) * reverse
    running = (f.accumulate(np.flip(x, flipped), axis % 2 + 1, x.dtype) for f in ufuncs.values())
    assert_same(found, [np.flip(y, flipped) for y in running])


@ALL_WAYS
@pytest.mark.parametrize("form", ["p", "inplace_p"])
def test_cube_roots_bit_counts_and_finiteness(jit, form):
    arrays = {"cbrt": X - 1, "population_count": INTS, "is_finite": np.where(X > 1, X, np.inf)}
    primitives = [getattr(tile, f"{name}_{form}") for name in arrays]
    found = jit(lambda xs: [*map(tile_map, primitives, map(put, xs))])([*arrays.values()])
    counts = np.vectorize(lambda n: (int(n) % 2**32).bit_count(), [np.int32])(INTS)
    assert_same(found, [np.sign(X - 1) * abs(X - 1) ** np.float32(1 / 3), counts, X > 1])


@ALL_WAYS
def test_reshapes_and_fills(jit):
    def function(x):
        return (
            tile_map(tile.reshape_p, put(x), new_sizes=(2, 10)),
            tile_map(tile.reshape_p, put(x), new_sizes=(20,), dimensions=(1, 0)),
            tile_map(tile.fill_p, tiles=TILES, shape=(2,), fill_value=7, dtype=np.int32),
            tile.fill((2, 3), 1.5, np.float16),
        )

    fills = np.full((3, 2), 7, np.int32), np.full((2, 3), 1.5, np.float16)
    assert_same(jit(function)(X), [X.reshape(3, 2, 10), X.swapaxes(1, 2).reshape(3, 20), *fills])


@ALL_WAYS
def test_rotation(jit):
    angles = np.float32([[0.6, 0.8], [1, 0], [0, -1]])
    found = jit(lambda *xs: tile_map(tile.rotation2d_p, *map(put, xs)))(angles, X, Y)
    c, s = angles.T[..., None, None]
    assert_same(found, [c * X - s * Y, s * X + c * Y])


@ALL_WAYS
@pytest.mark.parametrize("shape", [(3,), (3, 7)])
def test_rotation_of_halves(jit, shape):
    angles = np.float16([[0.5, 0.75], [1, 0], [0, -1]])
    x, y = (INTS.reshape(2, -1)[:, : np.prod(shape)].reshape(2, *shape)).astype(np.float16)
    found = jit(lambda *xs: tile_map(tile.rotation2d_p, *map(put, xs)))(angles, x, y)
    c, s = angles.T
    assert_same(found, [(c * x.T - s * y.T).T, (s * x.T + c * y.T).T])


def test_a_rotation_costs_what_was_measured():
    """TessellateIPU records 1,436 cycles on an mk2, with one reading of the counter."""
    function = ipuc.jit(
        lambda *xs: tile_map(tile.rotation2d_p, *(tile.tile_put_replicated(x, [0]) for x in xs))
    )
    report = function.report(*(np.ones(size, np.float32) for size in (2, 512, 512)))
    cycles = report["cycles"]["total"] + tile.ipu_cycle_count_overhead()
    assert cycles == pytest.approx(1436, rel=0.05)


@ALL_WAYS
def test_random_integers(jit):
    def function():
        ranges = (-2, 5), (-(2**31), 2**32)
        return [tile.tile_random_uniform(TILES, 2000, np.int32, *each) for each in ranges]

    few, wide = map(np.asarray, jit(function)())
    values, counts = np.unique(few, return_counts=True)
    assert few.dtype == np.int32 and list(values) == [-2, -1, 0, 1, 2] and counts.min() > 1000
    assert 0.45 < (wide % 2).mean() < 0.55 and 0.45 < (wide > 0).mean() < 0.55


def draws_after(seeds):
    returned = tile.tile_set_hw_seeds(tile.tile_put_sharded(seeds, (7, 8, 9)))
    read = tile.tile_get_hw_seeds((9, 7))
    first = tile.tile_random_normal((7, 8, 7), 3000)
    saved = tile.tile_get_hw_seeds((7, 10))
    second = tile.tile_random_uniform((7, 10), 3000)
    tile.tile_set_hw_seeds(saved)
    return returned, read, first, second, tile.tile_random_uniform((7, 10), 3000)


@ALL_WAYS
def test_seeds_decide_the_draws(jit):
    returned, read, first, second, again = map(np.asarray, jit(draws_after)(SEEDS))
    assert_same([returned, read, again], [SEEDS, SEEDS[[2, 0]], second])
    assert_same([first], [ipuc.jit(draws_after)(SEEDS)[2].array])
    assert abs(first.mean()) < 0.05 and abs(first.std() - 1) < 0.05
    other = jit(draws_after)(SEEDS ^ (SEEDS == 23))[2].array
    assert abs(np.corrcoef([*first, other[0], second[0]]) - np.eye(5)).max() < 0.1


def test_seeds_do_not_slip_into_a_loop():
    def function(seeds, carries):
        def body(_, carried):
            if carries:
                tile.tile_set_hw_seeds(carried[0])
            drawn = tile.tile_random_uniform(seeds.tiles, 4)
            return tile.tile_get_hw_seeds(seeds.tiles), drawn

        seeds = tile.tile_set_hw_seeds(tile.tile_put_sharded(seeds, (7, 8, 9)))
        return tile.fori_loop(0, 3, body, (seeds, tile.tile_fill((4,), 0, "f4", seeds.tiles)))

    assert_same(ipuc.jit(function, static_argnums=1)(SEEDS, True), function(SEEDS, True))
    with pytest.raises(NotImplementedError, match="into or out of a loop"):
        ipuc.jit(function, static_argnums=1)(SEEDS, False)


@pytest.mark.parametrize("seeds", [SEEDS.astype(np.int32), SEEDS[:, :3]])
def test_bad_seeds(seeds):
    with pytest.raises(AssertionError, match="uint32 of shape"):
        tile.tile_set_hw_seeds(put(seeds))


def test_a_reference_stands_in_for_cpp():
    primitive = tile.create_ipu_tile_primitive(
        "from_cpp", "Scale", ["x"], {"y": 0}, {"offsets": np.uint16([0, 1])}, gp_filename="a.cpp"
    )

    def function(x):
        return tile_map(primitive, put(x), factor=3)

    with pytest.raises(ipuc.UnsupportedError, match=r"C\+\+.*def_impl"):
        ipuc.jit(function)(X)
    primitive.def_impl(lambda x, factor: x * factor)
    assert_same([jit(function)(X) for jit in WAYS.values()], [3 * X] * len(WAYS))
    assert_same([primitive.impl(X[0], factor=2), tile.neg_p.impl(X[0])], [2 * X[0], -X[0]])


@pytest.mark.parametrize(
    ("size", "offsets"),
    [(24, [0, 2, 4, 6, 8, 10, 12]), (26, [0, 3, 6, 9, 12, 13, 13]), (4, [0, 1, 2, 2, 2, 2, 2])],
)
def test_worker_offsets(size, offsets):
    assert_same([tile.make_ipu_vector1d_worker_offsets(size)], [np.uint16(offsets)])


@pytest.mark.parametrize("backend", ["ipu", "cpu"])
def test_the_device_and_donated_arguments(backend):
    @ipuc.jit(backend=backend, donate_argnums=(0,), target=ipuc.Target(tiles=16))
    def function(x):
        device = put(x).device()
        assert (device.platform, device.num_tiles) == (backend, 16)
        return tile_map(tile.neg_inplace_p, put(x)), tile.is_ipu_model(device)

    assert_same(function(x := X.copy()), [-X, np.bool_(backend == "ipu")])
    assert_same([x], [X])


def test_a_loop_costs_little_more_than_its_steps():
    def cycles(repeat):
        def function(x):
            x, start = tile.ipu_cycle_count(tile.tile_put_sharded(x, (0, 1)))
            return start, tile.ipu_cycle_count(repeat(x))[1]

        start, end = ipuc.jit(function)(np.ones((2, 128), np.float32))
        return end.array[0, 0] - start.array[0, 0]

    def root(_, x):
        return tile_map(tile.sqrt_inplace_p, x)

    single = cycles(lambda x: root(0, x)) - tile.ipu_cycle_count_overhead()
    assert 1 < cycles(lambda x: tile.fori_loop(0, 32, root, x)) / (32 * single) < 1.05
