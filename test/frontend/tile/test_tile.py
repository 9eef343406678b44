"""`ipuc.tile` against plain numpy."""

import numpy as np
import pytest

import ipuc
from ipuc import ops, tile
from ipuc.tile import TileShardedArray, tile_map, tile_put_replicated, tile_put_sharded

from support.tiles import INTS, RNG, TILES, WAYS, X, Y, assert_same, put


@pytest.fixture(params=WAYS)
def jit(request):
    return WAYS[request.param]


@pytest.mark.parametrize("tiles", [(0, 3), (5, 5), (7,), (1, 2)])
def test_placing(jit, tiles):
    x = X[: len(tiles)]

    def function(x):
        sharded, copies = tile_put_sharded(x * 2, tiles), tile_put_replicated(x[0], tiles)
        total = tile_map(tile.add_p, sharded, copies)
        total = tile_map(tile.mul_p, total, tile.tile_constant_replicated(Y[0], tiles))
        total = tile_map(tile.add_p, total, tile.tile_constant_sharded(Y[: len(x)], tiles))
        return total, total.array + 1

    total, more = jit(function)(x)
    expected = (2 * x + x[0]) * Y[0] + Y[: len(x)]
    assert total.tiles == tiles
    assert_same([total, more], [expected, expected + 1])


def test_elementwise(jit):
    halves = np.tile(np.float32([0.5, -0.5, 2.5, 0.49999997, np.inf]), (3, 1))
    shifts, which = np.abs(INTS) % 8, INTS % 3
    cases = [
        (tile.exp_p, [X], {}, np.exp(X)),
        (tile.logistic_p, [X], {}, 1 / (1 + np.exp(-X))),
        (tile.div_p, [X, Y[:, 0]], {}, X / Y[:, :1]),
        (tile.rem_p, [INTS, shifts + 1], {}, np.fmod(INTS, shifts + 1)),
        (tile.lt_p, [X, Y], {}, X < Y),
        (tile.shift_right_logical_p, [INTS, shifts], {}, (INTS.view("u4") >> shifts).astype("i4")),
        (tile.round_p, [halves], {}, np.tile(np.float32([1, -1, 3, 0, np.inf]), (3, 1))),
        (tile.is_finite_p, [halves], {}, np.isfinite(halves)),
        (tile.integer_pow_p, [X], {"y": -1}, 1 / X),
        (tile.clamp_p, [Y / 2, X, Y], {}, np.clip(X, Y / 2, Y)),
        (tile.select_n_p, [X < Y, X, Y], {}, np.maximum(X, Y)),
        (tile.select_n_p, [which, X, Y, -X], {}, np.choose(which, [X, Y, -X])),
        (tile.scaled_sub_p, [-X, Y, X[:, 0, 0]], {}, -X - Y * X[:, :1, :1]),
        (tile.convert_element_type_p, [X], {"new_dtype": np.int32}, X.astype(np.int32)),
        (tile.reduce_sum_p, [X], {"axes": (0, 1)}, X.sum((1, 2))),
        (tile.reduce_min_p, [INTS], {"axes": (1,)}, INTS.min(2)),
        (tile.reduce_and_p, [X > 0.7], {"axes": (1,)}, (X > 0.7).all(2)),
        (tile.reduce_or_p, [X > 1.8], {"axes": (1,)}, (X > 1.8).any(2)),
    ]

    def function(operands):
        pairs = zip(cases, operands, strict=True)
        return [tile_map(case[0], *map(put, xs), **case[2]) for case, xs in pairs]

    assert_same(jit(function)([case[1] for case in cases]), [case[3] for case in cases])


def test_inplace_keeps_an_operand_that_is_read_later(jit):
    def function(x, y):
        x, y = put(x), put(y)
        total = tile_map(tile.add_inplace_p, x, y)
        constant = tile_map(tile.add_inplace_p, put(Y), y)
        return tile_map(tile.mul_inplace_p, total, x), y.array * 2, y, constant

    function = jit(function)
    for _ in range(2):
        assert_same(function(X, Y), [(X + Y) * X, Y * 2, Y, Y * 2])


def test_a_value_that_stays_on_its_tiles_needs_no_exchange():
    function = ipuc.jit(lambda x: tile_map(tile.neg_inplace_p, tile_map(tile.exp_p, put(x))))
    text = function.ir(X)
    assert "vertex.exchange" not in text
    assert text.count("inplace = 0") == 1


@pytest.mark.parametrize("indices", [[4, 4, 4, 3, 2, 1, 0, 2, 4, 9], RNG.integers(0, 200, 300)])
def test_tile_gather(jit, indices):
    x = RNG.normal(size=(200, 3)).astype(np.float32)
    tiles = [2 * (number // 2) for number in range(len(indices))]
    function = jit(lambda x: tile.tile_gather(tile_put_sharded(x, range(200)), indices, tiles))
    assert_same([function(x)], [x[indices]])


def test_gather_and_scatter(jit):
    rows = np.uint32([[3, 0, 3], [1, 1, 2], [0, 2, 1]])
    numbers = (1,), (0,), (0,)

    def function(x, rows):
        x, rows = put(x), put(rows)
        taken = tile_map(tile.gather_p, x, rows, dimension_numbers=numbers, slice_sizes=(1, 5))
        return taken, tile_map(tile.scatter_add_p, x, rows, taken, dimension_numbers=numbers)

    where, added = (np.arange(3)[:, None], rows), X.copy()
    np.add.at(added, where, X[where])
    assert_same(jit(function)(X, rows[..., None]), [X[where], added])
    with pytest.raises(ipuc.Error, match="index 4 is out of range"):
        jit(function)(X, rows[..., None] + 1)


def test_creation(jit):
    def function():
        return (
            tile.tile_copy(tile.tile_fill((2,), 7, np.int32, TILES)),
            tile.tile_sharded_identity(np.float16, TILES),
            tile_map(tile.iota_p, tiles=TILES, dtype=np.float32, shape=(4, 2), dimension=0),
        )

    iota = np.broadcast_to(np.arange(4, dtype=np.float32)[:, None], (3, 4, 2))
    assert_same(jit(function)(), [np.full((3, 2), 7, np.int32), np.eye(3, dtype="f2"), iota])


def test_random_numbers(jit):
    @jit
    def function():
        uniform = [tile.tile_random_uniform(TILES, 4000, np.float32, 2, 3) for _ in range(2)]
        return *uniform, tile.tile_random_normal(TILES, 4000, np.float32, 1, 2)

    first, second, normal = map(np.asarray, function())
    assert 0.5 <= first.min() < 0.6 and 3.4 < first.max() <= 3.5
    assert abs(normal.mean() - 1) < 0.15 and abs(normal.std() - 2) < 0.15
    rows = [*first, *second, *function()[0].array]
    assert len({row.tobytes() for row in rows}) == 9


@pytest.mark.parametrize("upper", [5, 1])
def test_fori_loop(jit, upper):
    def body(index, x):
        scale = tile_put_replicated(index.astype(np.float32), TILES)
        return tile_map(tile.mul_inplace_p, x, scale)

    def function(x, traced):
        return [tile.fori_loop(2, bound, body, put(x)) for bound in (upper, traced)]

    assert_same(jit(function)(X, upper), [X * 24 if upper == 5 else X] * 2)


def test_array_methods(jit):
    def function(x):
        joined = TileShardedArray.concatenate([x[2], x[:2]])
        return x[1], x[1:, 2, 1:3], x.reshape((-1, 20)), x[:, :1].squeeze(), joined

    results = jit(function)(TileShardedArray(X, TILES))
    assert_same(results, [X[1:2], X[1:, 2, 1:3], X.reshape(3, 20), X[:, 0], X[[2, 0, 1]]])
    assert [x.tiles for x in results] == [(0,), (0, 3), TILES, TILES, (3, 3, 0)]


def test_tile_ops_mix_with_the_host():
    def function(x):
        x = tile_map(tile.exp_p, put(x))
        with ipuc.outside_compilation_scope():
            x = tile_map(tile.neg_p, x)
        return ops.sum(tile_map(tile.abs_p, x).array, 0)

    assert_same([ipuc.jit(function, checked=True)(X)], [np.exp(X).sum(0)])


@pytest.mark.parametrize("way", ["fast", "checked"])
def test_cycle_count(way):
    @WAYS[way]
    def function(x):
        x, first = tile.ipu_cycle_count(tile.tile_data_barrier(put(x)))
        x, second = tile.ipu_cycle_count(x)
        return first, second, *tile.ipu_cycle_count(tile_map(tile.exp_p, x, sync=True))

    first, second, y, third = map(np.asarray, function(X))
    assert_same([y], [np.exp(X)])
    assert (first.shape, first.dtype) == ((3, 2), np.uint32)
    assert (second - first).tolist() == [[tile.ipu_cycle_count_overhead(), 0]] * 3
    assert (third - second > second - first)[:, 0].all()


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda x: tile_put_sharded(x, (0, 1, 1472)), ValueError, "tile 1472 is out of range"),
        (lambda x: tile_put_sharded(x, (0, 1, -1)), ValueError, "tile -1 is out of range"),
        (lambda x: tile_put_sharded(x, (0, 1)), AssertionError, "each of 2 tiles"),
        (
            lambda x: tile_map(tile.add_p, put(x), tile_put_sharded(x, (0, 1, 2))),
            ValueError,
            r"operand 1 is on \(0, 1, 2\) and operand 0 is on \(3, 0, 3\)",
        ),
        (lambda x: tile_map(tile.neg_p, x), AssertionError, "not a TileShardedArray"),
        (lambda x: tile_map("neg", put(x)), KeyError, "not a primitive"),
        (lambda x: tile_map(tile.neg_p, put(x), y=2), TypeError, "neg: .*'y'"),
        (lambda x: tile_map(tile.add_p, put(x), put(INTS)), TypeError, "float32 and int32"),
        (lambda x: tile_map(tile.integer_pow_p, put(x), y=3), ValueError, "not for 3"),
        (lambda x: tile_map(tile.reduce_sum_p, put(x), axes=[0]), NotImplementedError, "last"),
        (lambda x: tile.tile_gather(x, [3], [0]), AssertionError, "index 3"),
        (lambda x: tile.tile_data_barrier(put(x), put(x > 0)), TypeError, "one size"),
        (lambda x: put(x)[:, ::2], ValueError, "step"),
        (lambda x: put(x)[:, :, 0], ValueError, "not contiguous"),
        (lambda x: put(x)[0, 0, 0, 0], ValueError, "too many"),
        (lambda x: put(x).reshape((4, 15)), ValueError, "first axis"),
        (lambda x: tile.fori_loop(0, 2, lambda _, y: y[:1], put(x)), ValueError, "must return"),
    ],
)
def test_errors(function, kind, message):
    with pytest.raises(kind, match=message) as caught:
        ipuc.jit(function)(X)
    assert isinstance(caught.value, ipuc.Error)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,), lambda x: [(x,)], lambda x: {0: x}])
def test_fori_loop_keeps_the_containers_of_its_value(jit, wrap):
    def inner(value):
        return value if hasattr(value, "shape") else inner(value[0])

    def function(x):
        return tile.fori_loop(2, 5, lambda index, value: wrap(inner(value) + index), wrap(x))

    found = jit(function)(INTS)
    assert type(found) is type(wrap(INTS))
    assert_same([inner(found)], [INTS + 9])


@pytest.mark.parametrize("key", [slice(None, None, 2), slice(None, None, -1), slice(3, 0, -2)])
@pytest.mark.parametrize("wrap", [ipuc.jit, lambda function: function])
def test_a_slice_of_the_tiles_may_have_a_step(key, wrap):
    x, tiles = np.arange(8, dtype=np.float32).reshape(4, 2), (3, 4, 5, 9)
    found = wrap(lambda x: tile.tile_map(tile.neg_p, tile.tile_put_sharded(x, tiles)[key]))(x)
    assert found.tiles == tiles[key] and np.array_equal(found.array, -x[key])
