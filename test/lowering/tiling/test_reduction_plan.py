"""Reductions in stages: their values against numpy, and what they save."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import ipuc
from ipuc import tile
from ipuc.dialects.ipu import Plan
from ipuc.dialects.vertex import Axis, Layout
from ipuc.lowering.tiling.reduction_plan import plan_reduction
from ipuc.target import Target

from support import RANDOM, make_model, node, normal
from support.graphs import compile_graph

FLOAT = np.dtype(np.float32)
RUNS = ({"checked": True}, {"engine": "numpy"}, {"engine": "native"})


def partials(depths, results):
    axes = (*(Axis(grid, 1, 1, partial=True) for grid in range(len(depths))), Axis.whole(results))
    return Layout((*depths, results), FLOAT, axes, depths, combiner="add")


def stages_in(executable):
    """The number of exchanges that move partials."""
    lines = executable.ir("vertex").splitlines()
    return sum("vertex.exchange" in line and "partial " in line for line in lines)


@pytest.mark.parametrize("results", [1, 7, 5000])
@pytest.mark.parametrize("depths", [(2,), (15,), (125,), (1471,), (2, 3, 211), (37, 38), (700, 2)])
def test_no_tile_joins_many_partials(depths, results):
    stages = plan_reduction(Target(), partials(depths, results), FLOAT).stages
    assert (len(stages) > 1) == (math.prod(depths) >= 125)
    for gathered, _ in stages:
        gathered.verify()
        assert gathered.tile_count <= Target().tiles
        assert math.prod(axis.block for axis in gathered.axes if axis.partial) < 125


def test_a_chip_with_cheap_steps_takes_three_stages():
    target = replace(Target(), sync_cycles=0, product_cycles=0)
    assert len(plan_reduction(target, partials((1331,), 8), FLOAT).stages) == 3


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int64, np.int8])
@pytest.mark.parametrize("combiner", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(("shape", "axes"), [((1213, 601), (0, 1)), ((9, 2, 251, 251), (0, 2, 3))])
def test_staged_reductions_are_exact_on_whole_numbers(shape, axes, combiner, dtype):
    # Of one sign, so that padding with 0 would show in a maximum or a minimum.
    x = RANDOM.integers(1, 100, shape) * (-1 if combiner == "max" else 1)
    if combiner in ("add", "mul"):
        x = RANDOM.choice([-1, 1], shape)
    ufunc = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[combiner]
    expected = ufunc.reduce(x, axes).astype(dtype)
    x = x.astype(dtype)
    executable = compile_graph(lambda graph, x: x.reduce(combiner, axes), [x], tiles=1472)
    assert stages_in(executable) >= 2
    for how in RUNS:
        np.testing.assert_array_equal(executable.run({"x0": x}, **how)["y0"], expected)


@pytest.mark.parametrize("partials", [np.float16, np.float32])
def test_a_deep_product_rounds_its_sum_once(partials):
    """Each tile's partial is exact in float16, but a stage's sum of them is too large for it."""
    signs = np.repeat([1, -1, 1], [16 * 100, 16 * 100, 16])
    x = np.tile(signs * 32, (3, 1)).astype(np.float16)
    weights = np.full((len(signs), 16), 64, np.float16)

    def build(graph, x):
        plan = Plan("1x1", inputs=201)
        return graph.matmul(x, graph.constant(weights), plan=plan, partials=np.dtype(partials))

    executable = compile_graph(build, [x], tiles=256)
    assert stages_in(executable) == 2
    for how in RUNS:
        np.testing.assert_array_equal(
            executable.run({"x0": x}, **how)["y0"], np.full((3, 16), 32768)
        )
    assert executable.report()["memory"]["code"]["exchange_code"] < 4 * 201 / 2


def test_the_extremes_of_a_dynamic_quantisation_come_in_stages():
    x = normal(700_001)
    model = make_model([node("DynamicQuantizeLinear", "x", "q y zero")], {"x": x})
    executable = ipuc.compile(model)
    assert stages_in(executable) >= 4
    for how in RUNS:
        assert executable.run({"x": x}, **how)["y"] == pytest.approx(np.ptp(x) / 255)


def test_a_sum_over_a_list_that_repeats_tiles():
    x = normal(900, 40)

    def total(x):
        return tile.tile_put_sharded(x, [n % 3 for n in range(900)]).array.sum(0)

    for checked in (False, True):
        found = ipuc.jit(total, tiles=4, checked=checked)(x)
        np.testing.assert_allclose(found, x.sum(0, np.float64), atol=1e-4)
