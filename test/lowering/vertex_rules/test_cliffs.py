"""Small and lopsided work: its values against numpy in float64, and bounds on its cycles."""

import numpy as np
import pytest

from ipuc.analysis.cycles import estimate_cycles
from ipuc.dialects.ipu.elements import sort

from support import RANDOM, normal
from support.graphs import compile_graph

MK2 = {"tiles": 1472}


def cycles(executable):
    return sum(step.cycles for step in estimate_cycles(executable._module))


def runs(executable, x):
    return [list(executable.run({"x0": x}, checked=flag).values()) for flag in (False, True)]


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
        ((1, 49152), 50, 80_000),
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
