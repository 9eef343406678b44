"""Small and lopsided work: its values against numpy in float64, and bounds on its cycles."""

import numpy as np
import pytest

from ipuc.analysis.cycles import estimate_cycles
from ipuc.dialects import ipu
from ipuc.dialects.ipu.elements import sort
from ipuc.dialects.ipu.indexing import ScatterOp

from support import RANDOM, normal
from support.graphs import compile_graph, named

MK2 = {"tiles": 1472}


def cycles(executable):
    return sum(step.cycles for step in estimate_cycles(executable._module))


def runs(executable, *arrays):
    return [list(executable.run(named("x", arrays), checked=on).values()) for on in (False, True)]


def angles():
    """Floats of every exponent, those nearest to multiples of π/2, and the special values."""
    anything = RANDOM.integers(0, 2**32, 20000, np.uint32).view(np.float32)
    near_zeros = [*(np.arange(1, 2000) * np.pi / 2), 16367173 * 2.0**72, 2.0**64, 1 - 2.0**-24]
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, np.finfo(np.float32).max]
    return np.concatenate([anything, np.float32([*near_zeros, *special]), 2 * normal(20000)])


@pytest.mark.parametrize(("name", "places"), [("sin", 1.5), ("cos", 1.5), ("tan", 3.5)])
def test_trigonometry_is_accurate_for_every_float(name, places):
    x = angles()
    with np.errstate(invalid="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
    known = ~np.isnan(exact)
    for (found,) in runs(compile_graph(lambda graph, x: x.map(name), [x], **MK2), x):
        assert np.isnan(found[~known]).all()
        assert (np.signbit(found) == np.signbit(exact))[known].all()
        last_place = np.spacing(np.abs(exact[known]).astype(np.float32))
        assert (np.abs(found - exact)[known] / last_place).max() <= places


@pytest.mark.parametrize(
    ("build", "bound"),
    [
        (lambda graph, x: x.map("sin"), 8000),
        (lambda graph, x: x.map("cos"), 8000),
        (lambda graph, x: x.map("pow", x), 4500),
    ],
)
def test_costly_functions_of_few_elements_are_spread(build, bound):
    assert cycles(compile_graph(build, [normal(64)], **MK2)) <= bound


@pytest.mark.parametrize(
    ("shape", "count", "bound"),
    [
        ((1, 49152), 50, 35_000),
        ((1, 49152), 1, 8000),
        ((3, 1001), 7, 15_000),
        ((1, 1000), 1000, 100_000),
    ],
)
def test_sorts_are_spread_and_keep_ties_in_order(shape, count, bound):
    x = np.round(normal(*shape) * 4)
    x[:, [5, 900]] = np.nan
    executable = compile_graph(
        lambda graph, x: sort(x, 1, descending=True, count=count), [x], **MK2
    )
    order = np.argsort(-np.where(np.isnan(x), np.inf, x), kind="stable")[:, :count]
    for values, positions in runs(executable, x):
        np.testing.assert_array_equal(positions, order)
        np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))
    assert cycles(executable) <= bound


def softmax(x, axis):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def rms_norm(x, axis):
    return x / np.sqrt(np.mean(x * x, axis, keepdims=True) + 1e-5)


ROW_OPS = {
    "softmax": (ipu.SoftmaxOp, {}, softmax),
    "norm": (
        ipu.NormaliseOp,
        {"epsilon": 1e-5},
        lambda x, axis: rms_norm(x - x.mean(axis, keepdims=True), axis),
    ),
    "rms": (ipu.NormaliseOp, {"epsilon": 1e-5, "centre": False}, rms_norm),
}


@pytest.mark.parametrize("name", ROW_OPS)
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((5, 3001), 1, np.float32), ((2, 4099, 3), 1, np.float32), ((5, 3001), 1, np.float16)],
)
def test_split_rows_give_what_whole_rows_do(name, shape, axis, dtype):
    op_class, properties, formula = ROW_OPS[name]
    x = normal(*shape)
    x[0] += 300  # raw squares would cancel, or overflow a half
    if name == "softmax":
        x[1, :2000] = x[2:3] = -np.inf
    x[3:4, 7] = np.nan
    x = x.astype(dtype)
    executable = compile_graph(
        lambda graph, x: graph.op(op_class, x, axis=axis, **properties), [x], tiles=64
    )
    assert any("FinishRows" in step.kind for step in estimate_cycles(executable._module))
    tolerance = {"atol": 1e-7 if name == "softmax" else 1e-4}
    tolerance["rtol"] = 1e-3 if dtype == np.float16 else 1e-5
    for (found,) in runs(executable, x):
        np.testing.assert_allclose(found, formula(x.astype(np.float64), axis), **tolerance)


@pytest.mark.parametrize(
    ("name", "shape", "bound"),
    [("norm", (64, 768), 3000), ("rms", (1, 576), 1600), ("softmax", (1, 49152), 8000)],
)
def test_few_rows_are_split_over_the_tiles(name, shape, bound):
    op_class, properties, _ = ROW_OPS[name]
    x = normal(*shape)
    executable = compile_graph(
        lambda graph, x: graph.op(op_class, x, axis=1, **properties), [x], **MK2
    )
    assert cycles(executable) <= bound


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize(
    ("combiner", "dtype"),
    [("replace", np.float16), ("add", np.float16), ("add", np.int64), ("min", np.float32)],
)
def test_a_long_list_of_indices_is_shared_among_tiles(combiner, dtype, lenient):
    data, updates = (np.round(normal(2, n, 2) * 3).astype(dtype) for n in (3000, 10007))
    indices = RANDOM.integers(-3000, 4000 if lenient else 3000, 10007)
    expected, join = data.copy(), {"add": np.add, "min": np.minimum}.get(combiner, lambda _, b: b)
    for number, index in enumerate(indices):
        if not lenient or 0 <= index < 3000:
            expected[:, index] = join(expected[:, index], updates[:, number])

    def build(graph, *operands):
        return graph.op(ScatterOp, *operands, axis=1, combiner=combiner, drop_out_of_range=lenient)

    executable = compile_graph(build, [data, indices, updates], **MK2)
    for (found,) in runs(executable, data, indices, updates):
        np.testing.assert_array_equal(found, expected)
    assert cycles(executable) <= 30_000
