"""Where loops keep their shards and what they cost, with Cannon's product as the large case."""

import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ipuc
from ipuc import tile
from ipuc.tile import fori_loop, tile_gather, tile_map, tile_put_sharded

from support.tiles import RNG, WAYS

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "cannon.py"))
ALL_WAYS = pytest.mark.parametrize("jit", WAYS.values(), ids=WAYS)
RING = range(20, 29)
SHARDS = RNG.integers(-9, 9, (9, 16, 32)).astype(np.float32)


def shift(x):
    return tile_gather(x, np.roll(range(9), -1), RING)


def cycles(function, *arguments):
    return ipuc.jit(function).report(*arguments)["cycles"]["total"]


BODIES = {
    "shift": lambda _, x: shift(x),
    "vertex": lambda _, x: tile_map(tile.neg_p, shift(x)),
    "in place": lambda _, x: tile_map(tile.neg_inplace_p, shift(x)),
    "old and new": lambda _, x: tile_map(tile.add_inplace_p, shift(x), x),
    "views": lambda _, x: shift(x.tile_reshape([-1])).tile_reshape(x.tile_shape),
    "nested": lambda _, x: fori_loop(0, 3, lambda _, y: shift(y), shift(x)),
}


@pytest.mark.parametrize("count", [4, 5])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_carried_shards_stay_on_their_tiles(body, count):
    def ring(x):
        return fori_loop(0, count, body, tile_put_sharded(x, RING))

    layouts = re.findall(r"grid (\[[\d, ]+\] \w+ \d+)", ipuc.jit(ring).ir(SHARDS))
    assert set(layouts) == {"[9] from 20"}
    for checked in (False, True):
        assert_array_equal(ipuc.jit(ring, checked=checked)(SHARDS), ring(SHARDS))


@ALL_WAYS
@pytest.mark.parametrize("count", [2, 3, 6, 7])
def test_shifts_that_read_the_index_and_each_other(jit, count):
    def step(index, carried):
        x, y, total = carried
        return shift(y), shift(x), total * 2 + index

    def function(x):
        initial = tile_put_sharded(x, RING), tile_put_sharded(-x, RING), np.int32(0)
        return fori_loop(1, count + 1, step, initial)

    x, y, total = jit(function)(SHARDS)
    expected = np.roll(SHARDS, -count, 0) * (-1) ** count
    assert_array_equal(x, expected)
    assert_array_equal(y, -expected)
    assert total == sum(n * 2 ** (count - n) for n in range(1, count + 1))


@ALL_WAYS
@pytest.mark.parametrize(("lower", "upper"), [(0, 0), (3, 1), (2, 3), (-2, 5)])
def test_traced_bounds(jit, lower, upper):
    def function(x, lower, upper):
        initial = tile_put_sharded(x, RING), np.int32(0)
        return fori_loop(lower, upper, lambda i, c: (shift(c[0]), c[1] + i), initial)

    x, total = jit(function)(SHARDS, np.int32(lower), np.int32(upper))
    assert_array_equal(x, np.roll(SHARDS, -len(range(lower, upper)), 0))
    assert total == sum(range(lower, upper))


def test_a_traced_bound_costs_little_more_than_single_calls():
    """TessellateIPU's tests hold the chip to this bound."""

    @ipuc.jit
    def timed(x, count):
        root = partial(tile_map, tile.sqrt_inplace_p)
        x, start = tile.ipu_cycle_count(tile_put_sharded(x, [0]))
        x, middle = tile.ipu_cycle_count(root(x))
        x, end = tile.ipu_cycle_count(fori_loop(0, count, lambda _, x: root(x), x))
        return x, start, middle, end

    start, middle, end = (int(c.array[0, 0]) for c in timed(np.ones((1, 1024), "f4"), 32)[1:])
    assert 0.95 <= 32 * (middle - start) / (end - middle) <= 1.05


WHILE = """
%x = ipu.input {tensor = "x", shape = [2, 4], dtype = "f32"} : tensor<2x4xf32>
%go = ipu.input {tensor = "go", shape = [], dtype = "i1"} : tensor<i1>
%i = ipu.input {tensor = "i", shape = [], dtype = "i32"} : tensor<i32>
%n = ipu.input {tensor = "n", shape = [], dtype = "i32"} : tensor<i32>
%one = ipu.constant {value = dense<i32, 1>} : tensor<i32>
%put = tile.put %x {tiles = [4, 7]} : tensor<2x4xf32>
%last, %end, %limit, %y = ipu.loop %go, %i, %n, %put {conditional = true COUNT} {
^bb0(%t: tensor<i32>, %c: tensor<i1>, %k: tensor<i32>, %m: tensor<i32>, %v: tensor<2x4xf32>):
  %moved = tile.gather %v {tiles = [4, 7], indices = [1, 0]} : tensor<2x4xf32>
  %next = ipu.add %k, %one : tensor<i32>
  %again = ipu.less %next, %m : tensor<i1>
  ipu.yield %again, %next, %m, %moved
} : tensor<i1>, tensor<i32>, tensor<i32>, tensor<2x4xf32>
ipu.output %y {tensor = "y"}
ipu.output %end {tensor = "end"}
"""


@pytest.mark.parametrize("most", [None, 3])
@pytest.mark.parametrize(
    ("go", "start", "bound", "count"),
    [(True, 2, 7, 5), (False, 2, 7, 0), (True, 9, 7, 1), (True, 2**31 - 3, 2**31 - 1, 2)],
)
def test_a_condition_on_a_carried_counter_is_a_count(tmp_path, most, go, start, bound, count):
    (path := tmp_path / "while.mlir").write_text(
        WHILE.replace(" COUNT", f", count = {most}" if most else "")
    )
    ipuc.compile(path).save(saved := tmp_path / "while.ipux")
    executable, count = ipuc.load(saved), min(count, most or count)
    assert "limited = true" in executable.ir() and "conditional" not in executable.ir()
    x = SHARDS[:2, 0, :4]
    inputs = {"x": x, "go": np.array(go), "i": np.int32(start), "n": np.int32(bound)}
    for checked in (False, True):
        found = executable.run(inputs, checked=checked)
        assert_array_equal(found["y"], np.roll(x, count, 0))
        assert found["end"] == start + count


@ALL_WAYS
@pytest.mark.parametrize("side", [2, 3, 4, 5, 6])
def test_cannon_gives_the_product(jit, side):
    a, b = (RNG.standard_normal((m * side, n * side), "f4") for m, n in ((5, 16), (16, 8)))
    found = jit(partial(EXAMPLE["cannon"], side=side))(*EXAMPLE["skewed"](a, b, side))
    found = np.block([list(row) for row in found.reshape(side, side, 5, 8)])
    assert_allclose(found, a.astype(float) @ b, atol=1e-4)


@pytest.mark.parametrize(("side", "block"), [(3, 16), (4, 32), (9, 64), (38, 32)])
def test_cannons_loop_costs_what_its_unrolled_form_does(side, block):
    x, cannon = np.zeros((side * side, block, block), "f2"), partial(EXAMPLE["cannon"], side=side)
    assert cycles(cannon, x, x) <= 1.05 * cycles(partial(cannon, loop=EXAMPLE["unrolled"]), x, x)


@pytest.mark.parametrize("count", [4, 5])
def test_two_buffers_change_the_cycles_and_no_result(count):
    def ring(x):
        def step(_, x):
            return tile.tile_map(tile.neg_inplace_p, tile.tile_gather(x, [1, 2, 0], x.tiles))

        return tile.fori_loop(0, count, step, tile.tile_put_sharded(x, range(3)))

    x, cycles = np.arange(768, dtype=np.float32).reshape(3, 256), []
    for passes in ipuc.pipeline(), ipuc.pipeline().without("vertex-double-buffer"):
        jitted = ipuc.jit(ring, checked=True, pipeline=passes)
        np.testing.assert_array_equal(jitted(x), np.roll(x, -count, 0) * (-1) ** count)
        cycles.append(jitted.report()["cycles"]["total"])
    assert cycles[0] < cycles[1]
