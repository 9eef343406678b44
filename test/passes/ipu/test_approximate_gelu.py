"""`approximate_gelu` gives the tanh form's values and gradients, however the GELU is spelled."""

import numpy as np
import pytest

import ipuc
from ipuc.errors import CompileWarning

from support import make_model, node

X = np.linspace(-6, 6, 241, dtype=np.float32)
NUMBERS = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}


def tanh_form(x):
    x = x.astype(np.float64)
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def gelu_model(spelled):
    nodes = [
        node("Div", ["x", "root"], "a"),
        node("Erf", ["a"], "b"),
        node("Add", ["b", "one"], "c"),
        node("Mul", ["x", "c"], "d"),
        node("Mul", ["d", "half"], "y"),
    ]
    nodes = nodes if spelled else [node("Gelu", ["x"], "y")]
    nodes.append(node("ReduceSum", ["y"], "loss", keepdims=0))
    return make_model(nodes, {"x": X}, ["y", "loss"], weights=NUMBERS if spelled else {})


@pytest.mark.parametrize("spelled", [False, True])
def test_values_and_gradients_survive_saving(spelled, tmp_path):
    options = {"tiles": 4, "loss": "loss", "gradients": ["x"]}
    ipuc.compile(gelu_model(spelled), approximate_gelu=True, **options).save(tmp_path / "a.ipux")
    slope = (tanh_form(X.astype(float) + 1e-6) - tanh_form(X.astype(float) - 1e-6)) / 2e-6
    for checked in (False, True):
        found = ipuc.load(tmp_path / "a.ipux").run({"x": X}, checked=checked)
        np.testing.assert_allclose(found["y"], tanh_form(X), atol=2e-6)
        np.testing.assert_allclose(found["Gradient___x"], slope, atol=1e-5)
    exact = ipuc.compile(gelu_model(spelled), **options).run({"x": X})
    assert 4e-4 < np.abs(exact["y"] - found["y"]).max() < 4.8e-4
    assert 8e-4 < np.abs(exact["Gradient___x"] - found["Gradient___x"]).max() < 8.8e-4


def test_it_is_cheaper_in_float16():
    x = X.astype(np.float16)
    model = make_model([node("Gelu", ["x"], "y")], {"x": x}, ["y"])
    off, on = (ipuc.compile(model, tiles=1, approximate_gelu=on) for on in (False, True))
    assert on.report()["cycles"]["total"] < off.report()["cycles"]["total"] / 2
    np.testing.assert_allclose(on.run({"x": x}, checked=True)["y"], tanh_form(x), 1e-3, 1e-6)


def test_a_model_without_one_gets_a_warning():
    model = make_model([node("Gelu", ["x"], "y", approximate="tanh")], {"x": X}, ["y"])
    with pytest.warns(CompileWarning, match="approximate_gelu has no effect"):
        ipuc.compile(model, tiles=1, approximate_gelu=True)
