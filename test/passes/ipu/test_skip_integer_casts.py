"""`ipu-skip-integer-casts` changes no bit of a result."""

import numpy as np
import pytest

import ipuc

from support import RANDOM, make_model, node

OFF = ipuc.pipeline().without("ipu-skip-integer-casts")


def on_and_off(model, inputs):
    """Compares the results, and returns whether the pass saved cycles."""
    on, off = (ipuc.compile(model, tiles=2, pipeline=passes) for passes in (None, OFF))
    for checked in (False, True):
        found, wanted = (each.run(inputs, checked=checked)["y"] for each in (on, off))
        np.testing.assert_array_equal(found.view(np.uint32), wanted.view(np.uint32))
    return on.report()["cycles"]["total"] < off.report()["cycles"]["total"]


def pair(source, result, name):
    return [
        node("QuantizeLinear", [source, f"{name}s", f"{name}z"], f"{name}q"),
        node("DequantizeLinear", [f"{name}q", f"{name}s", f"{name}z"], result),
    ]


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(0), np.int16(-7)])
@pytest.mark.parametrize("scale", [0.37, 0.011, -0.2, 1e-39])
def test_pairs_in_a_chain(zero, scale):
    """The first pair may meet NaN. The second cannot, and clips what a tiny scale overflows."""
    x = RANDOM.normal(0, 4, 400).astype(np.float32)
    x[:5] = np.nan, np.inf, -np.inf, -0.0, -0.06
    weights = {"as": np.float32(0.05), "az": np.uint8(120), "bs": np.float32(scale), "bz": zero}
    model = make_model([*pair("x", "h", "a"), *pair("h", "y", "b")], {"x": x}, weights=weights)
    assert on_and_off(model, {"x": x})


@pytest.mark.parametrize(("factor", "skipped"), [(-3, True), (0.5, False), (300, False)])
def test_only_whole_numbers_in_range(factor, skipped):
    x = np.arange(-128, 128).astype(np.int8)
    nodes = [
        node("Cast", "x", "a", to=1),
        node("Mul", "a factor", "b"),
        node("Cast", "b", "c", to=5),
        node("Cast", "c", "y", to=1),
    ]
    assert on_and_off(make_model(nodes, {"x": x}, factor=np.float32(factor)), {"x": x}) == skipped
