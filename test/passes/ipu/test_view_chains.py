"""Long chains of views that do not merge: their results, and the work to compile them."""

import cProfile

import numpy as np
import pytest

import ipuc

from support import assert_same, check_model, make_model, node, normal

RESHAPE, TRANSPOSE = ("Reshape", " shape"), ("Transpose", "")
FLIP, SLICE = ("Slice", " last before zero last"), ("Slice", " one end zero")
CHAINS = {
    "reshapes": [RESHAPE, TRANSPOSE],
    "flips": [FLIP, RESHAPE, TRANSPOSE],
    "slices": [SLICE, TRANSPOSE],
}
BOUNDS = {"last": [-1], "before": [-9999], "zero": [0], "one": [1], "end": [9999]}


def chain_model(kind, length, source):
    """Returns sum(x * views(w)) ** 2 and the views, where w is an input or an initializer."""
    steps = (CHAINS[kind] * length)[:length]
    nodes = [node(op, f"t{i}{operands}", f"t{i + 1}") for i, (op, operands) in enumerate(steps)]
    nodes += [node("Mul", f"t{length} x", "y"), node("ReduceSumSquare", "y", "loss", keepdims=0)]
    w = {"t0": normal(200, 200) if kind == "slices" else normal(60, 100)}
    inputs = {"x": normal(1)} | (w if source == "input" else {})
    weights = BOUNDS | {"shape": [40, 150]} | ({} if source == "input" else w)
    used = {name for each in nodes for name in each.input}
    weights = {name: value for name, value in weights.items() if name in used}
    return make_model(nodes, inputs, "y loss", weights=weights), inputs


def calls_to_compile(kind, length, source, options):
    model, _ = chain_model(kind, length, source)
    with cProfile.Profile() as profile:
        ipuc.compile(model, tiles=4, **options)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("kind", "source", "options"),
    [
        ("reshapes", "input", {}),
        ("flips", "constant", {"precision": "float16"}),
        ("slices", "constant", {"loss": "loss", "optimizer": ipuc.SGD(0.1)}),
    ],
)
def test_each_further_view_takes_the_same_work(kind, source, options):
    calls_to_compile(kind, 66, source, options)  # imports, and caches for each length of chain
    short, middle, long = (calls_to_compile(kind, n, source, options) for n in (66, 132, 264))
    # Twice as many further views would take four times the work if it were quadratic.
    assert long - middle < 2.3 * (middle - short)


@pytest.mark.parametrize("kind", CHAINS)
@pytest.mark.parametrize("source", ["input", "constant"])
def test_a_long_chain_gives_the_right_elements(kind, source):
    check_model(*chain_model(kind, 72, source), tiles=4)


@pytest.mark.parametrize("options", [{}, {"ipus": 2}])
def test_a_gradient_returns_through_a_long_chain(options):
    model, inputs = chain_model("flips", 72, "input")
    executable = ipuc.compile(model, tiles=4, loss="loss", gradients=["t0"], **options)
    expected = {"t0": 2 * inputs["t0"] * np.square(inputs["x"])}
    for checked in (False, True):
        assert_same({"t0": executable.run(inputs, checked=checked)["Gradient___t0"]}, expected)
