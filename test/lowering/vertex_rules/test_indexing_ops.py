"""Gathers, scatters, dynamic windows, sorts, scans and random numbers, against numpy."""

import ml_dtypes
import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.dialects.ipu import GraphBuilder
from ipuc.dialects.ipu.elements import gather_elements, scatter_elements, sort
from ipuc.dialects.ipu.indexing import DynamicSliceOp, DynamicUpdateOp, ScatterOp
from ipuc.dialects.ipu.random import BitCastOp, RandomOp
from ipuc.dialects.ipu.sorting import CumulateOp

from support import RANDOM, assert_same, make_model, node, normal

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
DTYPES = [bool, "i1", "u4", "i8", "u8", "f2", "f4", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
SMALL_TILES = ipuc.Target(tiles=64, tile_bytes=32_768)
on_few_and_many = pytest.mark.parametrize("tiles", [3, 1472])


def compiled(build, operands, **options):
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    inputs = {f"x{i}": np.asarray(x) for i, x in enumerate(operands)}
    results = build(graph, *(graph.input(name, x.shape, x.dtype) for name, x in inputs.items()))
    for i, result in enumerate(results if isinstance(results, tuple | list) else [results]):
        graph.output(f"y{i}", result)
    return ipuc.compile(module, **options), inputs


def check(build, operands, *expected, tolerance=0, **options):
    executable, inputs = compiled(build, operands, **options)
    wanted = {f"y{i}": np.asarray(y) for i, y in enumerate(expected)}
    for checked in (False, True):
        assert_same(executable.run(inputs, checked=checked), wanted, tolerance)
    return executable


def one(op_class, **properties):
    return lambda graph, *operands: graph.op(op_class, *operands, **properties)


def small(dtype, *shape):
    return RANDOM.integers(0, 3, shape).astype(dtype)


def scattered(data, indices, updates, combiner):
    result = data.copy()
    for index, update in zip(indices, updates, strict=True):
        result[index] = update if combiner == "replace" else UFUNCS[combiner](result[index], update)
    return result


@on_few_and_many
def test_gather_in_groups_reads_zeros_out_of_range(tiles):
    data, indices = normal(3, 50, 7), RANDOM.integers(-9, 60, (3, 21))
    taken = data[np.arange(3)[:, None], indices % 50]
    expected = np.where(((indices >= 0) & (indices < 50))[..., None], taken, 0)

    def build(graph, x, i):
        return graph.gather(x, i, 1, batch_axes=1, zero_out_of_range=True)

    check(build, [data, indices], expected, tiles=tiles)


def test_a_tied_table_is_stored_once():
    nodes = [node("Gather", "w i", "e"), node("Gemm", "e w", "y", transB=1)]
    model = make_model(nodes, {"i": np.arange(4)}, w=normal(300, 32))
    assert ipuc.compile(model).ir("vertex").count("vertex.constant") == 1


@on_few_and_many
@pytest.mark.parametrize("combiner", ["replace", *UFUNCS])
@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter(dtype, combiner, tiles):
    data, updates = small(dtype, 41, 5, 9), small(dtype, 30, 5, 9)
    indices = RANDOM.integers(-41, 41, 30)
    expected = scattered(data, indices, updates, combiner).swapaxes(0, 1)
    operands = [data.swapaxes(0, 1), indices, updates.swapaxes(0, 1)]
    check(one(ScatterOp, axis=1, combiner=combiner), operands, expected, tiles=tiles)


def test_a_table_that_leaves_no_room_for_copies_is_updated_in_place_and_rounded_once():
    data, updates = np.full((8001, 8), 4096, "f2"), small("f2", 4001, 8)
    indices = RANDOM.integers(0, 5, 4001)
    expected = scattered(data.astype("f4"), indices, updates, "add").astype("f2")
    build, options = one(ScatterOp, axis=0, combiner="add"), {"tiles": 8, "memory_share": 0.02}
    text = check(build, [data, indices, updates], expected, **options).ir("vertex")
    assert "MultiUpdate<add,float>" in text.split("vertex.loop")[1]


def test_scatter_of_a_scalar_of_nothing_and_out_of_range():
    data, build = np.arange(4), one(ScatterOp, axis=0)
    check(build, [data, -1, 9], [0, 1, 2, 9])
    check(build, [data, data[:0], data[:0]], data)
    dropping = one(ScatterOp, axis=0, drop_out_of_range=True)
    check(dropping, [data, [-1, 4, 1], [7, 8, 9]], [0, 9, 2, 3])


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    ("build", "updates"),
    [
        (one(ScatterOp, axis=0), [[0]]),
        (one(DynamicSliceOp, axes=[0], sizes=[1]), []),
        (one(DynamicSliceOp, axes=[0], sizes=[2]), []),
        (one(DynamicUpdateOp, axes=[0]), [[0]]),
    ],
)
def test_an_index_out_of_range_stops_the_run(build, updates, checked):
    executable, inputs = compiled(build, [np.arange(4), [4], *updates])
    with pytest.raises(ipuc.Error, match="index 4 is out of range for an axis of 4"):
        executable.run(inputs, checked=checked)


@on_few_and_many
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_elements_with_indices_smaller_than_the_data(axis, tiles):
    data, updates = small("f4", 7, 8, 9), small("f4", 5, 6, 4)
    indices = RANDOM.integers(-7, 7, updates.shape)
    key = list(np.indices(indices.shape))
    key[axis], added = indices, data.copy()
    np.add.at(added, tuple(key), updates)

    def build(graph, x, i, u):
        return gather_elements(x, i, axis), scatter_elements(x, i, u, axis, "add")

    check(build, [data, indices, updates], data[tuple(key)], added, tiles=tiles)


@on_few_and_many
@pytest.mark.parametrize(
    ("shape", "axes", "starts", "sizes"),
    [
        ((9, 11, 13), [1], [10], [1]),
        ((9,), [0], [-2], [1]),
        ((9, 11, 13), [2, 0], [11, 3], [5, 9]),
        ((200_000,), [0], [123_456], [1]),
        ((9, 11), [0], [3], [0]),
    ],
)
def test_dynamic_windows(shape, axes, starts, sizes, tiles):
    data, positions = normal(*shape), [np.arange(n) for n in shape]
    for axis, start, size in zip(axes, starts, sizes, strict=True):
        positions[axis] = (start + np.arange(size)) % shape[axis]
    window, updated = np.ix_(*positions), data.copy()
    updated[window] = update = normal(*data[window].shape)
    check(one(DynamicSliceOp, axes=axes, sizes=sizes), [data, starts], data[window], tiles=tiles)
    check(one(DynamicUpdateOp, axes=axes), [data, starts, update], updated, tiles=tiles)


@on_few_and_many
@pytest.mark.parametrize("axis", [0, 1])
def test_a_loop_reads_and_writes_one_entry_where_it_lies(axis, tiles):
    def build(graph, x):
        def body(i, stack):
            entry = graph.op(DynamicSliceOp, x, i[None], axes=[axis], sizes=[1])
            return [graph.op(DynamicUpdateOp, stack, i[None], entry * 2, axes=[axis])]

        return graph.loop(x.shape[axis], [graph.full(x.shape, 0, x.dtype)], body)

    x = normal(12, 14, 40)
    lines = check(build, [x], x * 2, tiles=tiles).ir("vertex").split("vertex.loop")[1].splitlines()
    (update,) = (line for line in lines if "DynamicUpdateSlice" in line)
    assert "inplace = 0" in update
    body = lines[: next(n for n, line in enumerate(lines) if "vertex.yield" in line)]
    stacks = ("<12x14x40x", "<14x12x40x")
    assert not [line for line in body if "exchange" in line and any(s in line for s in stacks)]


def check_sort(x, axis, descending, count=None, **options):
    ranks = np.unique(x if x.dtype.kind in "iu" else x.astype("f8"), return_inverse=True)[1]
    order = np.argsort(ranks.reshape(x.shape) * (-1 if descending else 1), axis, kind="stable")
    order = order.take(np.arange(x.shape[axis])[:count], axis).astype(np.int32)
    expected = np.take_along_axis(x, order, axis), order
    check(lambda graph, x: sort(x, axis, descending, count), [x], *expected, **options)


def with_ties(dtype, *shape):
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        choices = np.array([info.min, info.min + 1, 0, 5, info.max - 1, info.max], dtype)
    else:
        choices = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, -2, -1, 3]).astype(dtype)
    return RANDOM.choice(choices, shape)


@on_few_and_many
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_sort_is_stable_and_exact(dtype, descending, tiles):
    check_sort(with_ties(dtype, 5, 23, 7), 1, descending, tiles=tiles)


@pytest.mark.parametrize("count", [None, 0, 7, 2000])
@pytest.mark.parametrize(("dtype", "descending"), [("f4", True), ("i8", False)])
def test_sort_of_rows_too_long_for_a_tile(dtype, descending, count):
    x = np.stack([with_ties(dtype, 4099), RANDOM.permutation(4099).astype(dtype)])
    check_sort(x, 1, descending, count, target=SMALL_TILES)


@pytest.mark.parametrize("combiner", UFUNCS)
@pytest.mark.parametrize("dtype", [bool, "i1", "i8", "f2", "f4"])
@pytest.mark.parametrize(("extent", "tiles"), [(0, 3), (1, 3), (37, 3), (37, 1472), (5003, 1472)])
def test_cumulate(extent, tiles, dtype, combiner):
    x = RANDOM.choice([-1, 1] if combiner == "mul" else 9, (2, extent, 3)).astype(dtype)
    wide = x.astype("f8") if x.dtype.kind == "f" else x
    expected = UFUNCS[combiner].accumulate(wide, 1, wide.dtype).astype(dtype)
    check(one(CumulateOp, axis=1, combiner=combiner), [x], expected, tiles=tiles)


@pytest.mark.parametrize(
    ("distribution", "moments"),
    [("uniform", [1 / 2, 1 / 3, 1 / 4, 1 / 5]), ("normal", [0, 1, 0, 3])],
)
def test_random_numbers(distribution, moments):
    build, seed = one(RandomOp, shape=[301, 333], distribution=distribution), np.uint64(2**63)
    executable, inputs = compiled(build, [seed], tiles=3)
    drawn = executable.run(inputs)["y0"]
    check(build, [seed], drawn, tiles=1472)
    x = drawn.astype("f8").ravel()
    for power, moment in enumerate(moments, 1):
        assert abs(np.mean(x**power) - moment) < 4 * np.std(x**power) / x.size**0.5
    next_seed = executable.run({"x0": np.array(seed + 1)})["y0"].ravel()
    for other in (np.roll(x, 1), next_seed, np.roll(next_seed, 1)):
        assert abs(np.corrcoef(x, other)[0, 1]) < 4 / x.size**0.5
    assert distribution == "normal" or 0 <= x.min() < x.max() < 1
    check(one(RandomOp, shape=[], distribution=distribution), [seed], drawn[0, 0])


@on_few_and_many
@pytest.mark.parametrize("shape", [(), (0,), (33, 47)])
def test_bit_cast(shape, tiles):
    x = normal(*shape)
    check(one(BitCastOp, to=np.dtype("u4")), [x], x.view("u4"), tiles=tiles)
