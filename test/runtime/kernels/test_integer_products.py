"""Quantised models on the compiled kernels, against onnxruntime, with and without VNNI."""

import numpy as np
import pytest

import ipuc
from ipuc.runtime.kernels.code.products import TileProduct
from ipuc.runtime.kernels.segment import Segment

from support import RANDOM, make_model, node, normal, reference
from support.kernels import MACHINES


@pytest.fixture(params=MACHINES[:2], ids=["this cpu", "avx2"])
def machine(request, monkeypatch):
    monkeypatch.setattr("ipuc.runtime.kernels.code.machine.host_machine", lambda: request.param)
    return request.param


@pytest.fixture
def products(monkeypatch):
    """The type of the weights of each product that has been planned."""
    found, build = [], Segment.__init__

    def spy(self, calls, *others):
        found.extend(c.kernel.weights for c in calls if isinstance(c.kernel, TileProduct))
        build(self, calls, *others)

    monkeypatch.setattr(Segment, "__init__", spy)
    return found


def codes(shape, dtype):
    """Any codes, with many at the ends of their range."""
    info = np.iinfo(dtype)
    return (
        RANDOM.integers(info.min - 60, info.max + 60, shape).clip(info.min, info.max).astype(dtype)
    )


def narrowest(machine):
    return np.int8 if machine.multiplies_bytes else np.int16


def assert_exact(model, inputs):
    executable, expected = ipuc.compile(model, tiles=16), reference(model, inputs)["y"]
    np.testing.assert_array_equal(executable.run(inputs, engine="native")["y"], expected)
    np.testing.assert_array_equal(executable.run(inputs, checked=True)["y"], expected)
    assert len(np.unique(expected)) > 20


def two_convolutions(zero, weight_zero, channels):
    """Powers of two as scales make every sum exact, so that all engines must agree on each code."""
    weights = {"zero": zero, "s0": np.float32(2**-5), "s1": np.float32(2), "s2": np.float32(2**10)}
    nodes = [node("QuantizeLinear", "x s0 zero", "q0")]
    # Fewer weights would be dequantised by the compiler.
    for n, (inputs, outputs) in enumerate([(channels, 154), (154, 35)]):
        weights[f"w{n}"] = codes((outputs, inputs, 3, 3), weight_zero.dtype)
        weights[f"ws{n}"] = np.float32(2.0 ** RANDOM.integers(-4, -1, outputs))
        weights[f"wz{n}"] = np.full(outputs, weight_zero)
        nodes += [
            node("DequantizeLinear", f"q{n} s{n} zero", f"d{n}"),
            node("DequantizeLinear", f"w{n} ws{n} wz{n}", f"v{n}", axis=0),
            node("Conv", f"d{n} v{n}", f"c{n}", pads=[1, 1, 1, 1], strides=[1 + n, 1]),
            node("QuantizeLinear", f"c{n} s{n + 1} zero", "y" if n else "q1"),
        ]
    inputs = {"x": normal(2, channels, 9, 10) * 3}
    return make_model(nodes, inputs, weights=weights), inputs


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-128), np.int8(9)], ids=repr)
@pytest.mark.parametrize("channels", [3, 16])
def test_pairs_round_convolutions(zero, channels, machine, products):
    model, inputs = two_convolutions(zero, np.int8(0), channels)
    inputs["x"][0, 0, 0, :4] = np.inf, -np.inf, 1e30, -0.0
    assert_exact(model, inputs)
    assert products == [narrowest(machine)] * 2


@pytest.mark.parametrize("zero", [np.uint8(128), np.uint8(3), np.int8(-7)], ids=repr)
def test_weights_with_a_zero_point(zero, machine, products):
    assert_exact(*two_convolutions(np.uint8(100), zero, 8))
    assert products == [narrowest(machine) if zero == 128 else np.int16] * 2


def test_a_nan_gets_the_code_that_the_checked_run_gives_it(machine):
    model, inputs = two_convolutions(np.uint8(131), np.int8(0), 8)
    inputs["x"][0, 0, 4, 4] = np.nan
    executable = ipuc.compile(model, tiles=16)
    found, checked = executable.run(inputs, engine="native"), executable.run(inputs, checked=True)
    np.testing.assert_array_equal(found["y"], checked["y"])


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_whole_floats_that_may_be_nan_stay_floats(special, machine, products):
    nodes = [node("Round", "x", "r"), node("Clip", "r low high", "c"), node("MatMul", "c w", "y")]
    weights = {"low": np.float32(0), "high": np.float32(9), "w": np.float32(codes((32, 24), "i1"))}
    inputs = {"x": normal(12, 32) * 5}
    inputs["x"][3, 3] = special
    assert_exact(make_model(nodes, inputs, weights=weights), inputs)
    assert products == [np.float32]


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize("depth", [64, 67])
@pytest.mark.parametrize("fixed", ["", "b", "b zero", "a zero"])
def test_a_product_of_codes_whose_zero_point_may_be_an_input(dtype, depth, fixed, machine):
    inputs = {
        "a": codes((19, depth), dtype),
        "b": codes((depth, 37), "i1"),
        "zero": codes((), dtype),
    }
    inputs["zero"] = np.asarray(inputs["zero"])
    weights = {name: inputs.pop(name) for name in fixed.split()}
    assert_exact(
        make_model([node("MatMulInteger", "a b zero", "y")], inputs, weights=weights), inputs
    )


def test_a_dynamic_quantiser_before_a_padded_convolution(machine, products):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("ConvInteger", "q w zero", "y", pads=[1, 2, 1, 0]),
    ]
    inputs = {"x": np.float32(RANDOM.integers(-55, 201, (1, 8, 9, 9)))}
    inputs["x"][0, 0, 0, :2] = -55, 200
    assert_exact(make_model(nodes, inputs, weights={"w": codes((20, 8, 3, 3), "i1")}), inputs)
    assert products == [narrowest(machine)]


def test_the_largest_products_of_bytes_do_not_saturate(machine):
    inputs, w = {"x": np.full((1, 2048, 3, 3), 255, "u1")}, np.full((16, 2048, 1, 1), -128, "i1")
    model = make_model([node("ConvInteger", "x w", "y")], inputs, weights={"w": w})
    assert (ipuc.compile(model).run(inputs, engine="native")["y"] == 255 * -128 * 2048).all()
