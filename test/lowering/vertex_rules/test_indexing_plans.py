"""Each form that the planners give a gather or a scatter, against numpy."""

from typing import NamedTuple

import numpy as np
import pytest

import ipuc
from ipuc.dialects.ipu.elements import gather_elements, scatter_elements
from ipuc.dialects.ipu.indexing import ScatterOp

from support import RANDOM, assert_same
from support.graphs import compile_graph, named

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
MARKS = {
    "slices": "MultiSlice<",
    "picks": "PickRows",
    "in_place": "MultiUpdate<",
    "copies": "MultiUpdateOp",
    "sorts": "MultiUpdateSorted",
    "last": "LastUpdate",
    "reduces": "popops::Reduce",
    "loops": "vertex.loop",
    "routes": "rows = dense",
}


class Form(NamedTuple):
    marks: str
    """The keys of `MARKS` that the program has, in their order."""
    op: str
    rows: int
    width: int
    count: int
    tiles: int
    kilobytes: int = 624
    groups: int = 1
    constant: bool = False
    skew: int = 1
    """The power that crowds the indices on the first rows."""


FORMS = [
    Form("slices", "gather", 7, 6, 40, 3),
    Form("slices", "gather", 7, 6, 2000, 3, groups=2),
    Form("slices picks", "gather", 3001, 2, 21, 64, groups=2),
    Form("slices picks loops", "gather", 9001, 1, 20001, 64, 32),
    Form("in_place", "replace", 41, 6, 9, 3),
    Form("in_place loops", "replace", 6001, 8, 6001, 8, 128),
    Form("slices picks last reduces", "replace", 301, 2, 5001, 64, groups=2),
    Form("copies", "add", 301, 6, 9, 3),
    Form("copies reduces", "add", 7, 6, 501, 16, groups=2),
    Form("copies reduces", "mul", 7, 6, 501, 16),
    Form("copies reduces", "max", 7, 6, 501, 16),
    Form("sorts reduces", "add", 30001, 4, 90001, 256),
    Form("sorts reduces loops", "min", 6001, 4, 50001, 64, 64),
    Form("routes", "gather", 41, 6, 77, 3, groups=2, constant=True),
    Form("routes", "replace", 41, 6, 30, 16, groups=2, constant=True),
    Form("reduces routes", "add", 41, 6, 300, 16, groups=2, constant=True),
    Form("reduces routes", "add", 301, 16, 900, 16, constant=True, skew=6),
    Form("reduces routes", "max", 301, 16, 900, 3, constant=True, skew=6),
]
each_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{form.op}: {form.marks}")


def operands(form, dtype):
    """The data, indices that repeat and of which half count from the end, and the updates."""
    data, updates = (
        RANDOM.integers(-3, 4, (form.groups, n, form.width)) for n in (form.rows, form.count)
    )
    indices = (form.rows * RANDOM.random((form.groups, form.count)) ** form.skew).astype(np.int64)
    indices -= form.rows * RANDOM.integers(0, 2, indices.shape)
    updates = np.where(updates < 0, -1, 1) if form.op == "mul" else updates
    return [data.astype(dtype), indices, updates.astype(dtype)]


def compiled(form, arrays, lenient=False):
    def build(graph, data, indices, updates):
        indices = graph.constant(arrays[1]) if form.constant else indices
        if form.op == "gather":
            return graph.gather(data, indices, 1, batch_axes=1, zero_out_of_range=lenient)
        settings = {"combiner": form.op, "drop_out_of_range": lenient}
        return graph.op(ScatterOp, data, indices, updates, axis=1, batch_axes=1, **settings)

    target = ipuc.Target(tiles=form.tiles, tile_bytes=1024 * form.kilobytes)
    return compile_graph(build, arrays, target=target, tiles=form.tiles)


def by_numpy(form, data, indices, updates, lenient=False):
    valid = (indices >= 0) & (indices < form.rows) if lenient else np.ones_like(indices, bool)
    groups = np.indices(indices.shape)[0]
    if form.op == "gather":
        return data[groups, indices % form.rows] * valid[..., None]
    result, places = data.astype(np.float64), (groups[valid], indices[valid])
    if form.op == "replace":
        result[places] = updates[valid]
    else:
        UFUNCS[form.op].at(result, places, updates[valid])
    return result.astype(data.dtype)


def assert_gives(executable, arrays, expected):
    for checked in (False, True):
        assert_same(executable.run(named("x", arrays), checked=checked), {"y0": expected}, 0)


def marks_of(executable):
    text = executable.ir("vertex")
    return " ".join(name for name, mark in MARKS.items() if mark in text)


@each_form
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32])
def test_each_form_gives_what_numpy_does(form, dtype):
    arrays = operands(form, dtype)
    executable = compiled(form, arrays)
    assert dtype == np.float16 or marks_of(executable) == form.marks
    assert_gives(executable, arrays, by_numpy(form, *arrays))


@each_form
def test_an_index_out_of_range_is_skipped_or_stops_the_run(form):
    arrays = operands(form, np.float32)
    arrays[1][-1, -1] = form.rows
    assert_gives(compiled(form, arrays, lenient=True), arrays, by_numpy(form, *arrays, True))
    strict = compiled(form, arrays)
    for checked in (False, True):
        with pytest.raises(ipuc.ExecutionError, match=f"index {form.rows} is out of range"):
            strict.run(named("x", arrays), checked=checked)


@pytest.mark.parametrize("form", [form for form in FORMS if form.op == "add"])
def test_halves_are_rounded_once(form):
    data, indices, updates = operands(form, np.float16)
    arrays = [np.full_like(data, 4096), indices, abs(updates)]
    assert_gives(compiled(form, arrays), arrays, by_numpy(form, *arrays))


@each_form
def test_each_form_is_saved_whole(form, tmp_path):
    arrays = operands(form, np.float32)
    compiled(form, arrays).save(tmp_path / "saved.ipux")
    loaded = ipuc.load(tmp_path / "saved.ipux")
    assert_same(loaded.run(named("x", arrays)), {"y0": by_numpy(form, *arrays)}, 0)


def test_two_lists_of_constant_indices_are_not_taken_for_one():
    x, lists = RANDOM.random((9, 4), np.float32), ([3, 0, 3, 7], [1, 8, 2, 2])

    def build(graph, x):
        first, second = (graph.gather(x, graph.constant(np.array(rows))) for rows in lists)
        return first * second

    assert_gives(compile_graph(build, [x]), [x], x[lists[0]] * x[lists[1]])


def test_a_sign_bit_that_is_cleared_for_a_gather_takes_no_step():
    x, flagged = RANDOM.random(9, np.float32), np.array([3, -128 + 5, 8], np.int8)
    executable = compile_graph(lambda graph, x, i: graph.gather(x, i & 127), [x, flagged])
    assert_gives(executable, [x, flagged], x[[3, 5, 8]])
    assert "Map<and" not in executable.ir("vertex")


def test_the_code_of_a_static_exchange_is_counted_and_bounded():
    def exchange_code(count):
        x, indices = np.zeros((8, 1000), np.float32), 2 * RANDOM.integers(0, 500, count)
        executable = compile_graph(
            lambda graph, x: graph.gather(x, graph.constant(indices), 1), [x]
        )
        return marks_of(executable), executable.report()["memory"]["code"]["exchange_code"]

    marks, size = exchange_code(400)
    assert marks == "routes"
    assert size >= 4 * 8 * 400 / 16  # an instruction for each element that a tile receives
    assert exchange_code(20_000)[0] == "slices"


@pytest.mark.parametrize("shape", [(30, 1, 1), (1, 30, 1), (30, 5, 1), (1, 1, 30)])
def test_an_expanded_index_is_looked_up_once(shape):
    axis = shape.index(30)
    data = RANDOM.integers(0, 9, (5, 5, 5)).astype(np.float32)
    updates = RANDOM.integers(0, 9, np.maximum(shape, 5)).astype(np.float32)
    indices = RANDOM.integers(-5, 5, shape)
    key, added = list(np.indices(updates.shape)), data.copy()
    key[axis] = np.broadcast_to(indices, updates.shape)
    np.add.at(added, tuple(key), updates)

    def build(graph, x, i, u):
        expanded = i.broadcast_to(u.shape) * 1
        return gather_elements(x, expanded, axis), scatter_elements(x, expanded, u, axis, "add")

    executable = compile_graph(build, [data, indices, updates])
    for checked in (False, True):
        found = executable.run(named("x", [data, indices, updates]), checked=checked)
        assert_same(found, {"y0": data[tuple(key)], "y1": added}, 0)
    assert executable.ir("ipu").count("batch_axes") == (2 if shape == (30, 5, 1) else 0)


@pytest.mark.parametrize("nodes", [(2708, 19_717, 169_343), (19_717,) * 3])
def test_a_scatter_grows_about_as_its_edges(nodes):
    def cycles_an_edge(rows, edges):
        def build(graph):
            indices = graph.input("i", (edges,), np.int64)
            updates = graph.input("u", (edges, 64), np.float16)
            zeros = graph.full((rows, 64), 0, np.float16)
            return graph.op(ScatterOp, zeros, indices, updates, axis=0, combiner="add")

        return compile_graph(build, tiles=1472).report()["cycles"]["total"] / edges

    few, more, most = map(cycles_an_edge, nodes, (10_556, 88_648, 1_166_243))
    assert more <= 1.5 * few
    assert most <= 1.5 * more
