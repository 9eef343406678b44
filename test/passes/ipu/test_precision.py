"""`precision="float16"`, on the idioms that a plain cast breaks."""

import numpy as np
import pytest

import ipuc

from support import check_model, make_model, node, normal

LOWEST = np.finfo(np.float32).min


def check_in_half(nodes, inputs, **weights):
    weights = {k: np.float32(v) if isinstance(v, float) else v for k, v in weights.items()}
    model = make_model(nodes, inputs, opset=13, weights=weights)
    return check_model(model, inputs, tolerance=5e-3, precision="float16", tiles=16)


def test_weights_take_half_the_memory_and_the_interface_stays():
    x, w = normal(4, 512), normal(512, 512)
    model = make_model([node("MatMul", "x w", "h"), node("Relu", "h", "y")], {"x": x}, w=w)
    half = check_model(model, {"x": x}, tolerance=5e-3, precision="float16", tiles=16)
    single = ipuc.compile(model, tiles=16)
    assert (half.inputs, half.outputs) == (single.inputs, single.outputs)
    peaks = [each.report()["memory"]["peak_total_bytes"] for each in (half, single)]
    assert peaks[0] / peaks[1] < 0.6


@pytest.mark.parametrize("mask_type", [np.int64, np.float32])
def test_a_mask_of_the_lowest_float(mask_type):
    mask = (np.arange(24) < 15).astype(mask_type)
    nodes = [
        node("Cast", "mask", "kept", to=1),
        node("Sub", "one kept", "hidden"),
        node("Mul", "hidden lowest", "penalty"),
        node("Add", "scores penalty", "masked"),
        node("Softmax", "masked", "y"),
    ]
    check_in_half(nodes, {"scores": normal(9, 24), "mask": mask}, one=1.0, lowest=LOWEST)


def test_a_row_that_is_all_masked_is_not_nan():
    keep = np.tril(np.ones((8, 8), bool), -1)
    nodes = [node("Where", "keep scores lowest", "masked"), node("Softmax", "masked", "y")]
    check_in_half(nodes, {"scores": normal(8, 8), "keep": keep}, lowest=LOWEST)


@pytest.mark.parametrize("scale", [1e-3, 3e3])
def test_a_spelled_out_norm_keeps_its_squares_and_its_epsilon(scale):
    x = normal(6, 300) * np.float32(scale)
    x[0] = 0
    nodes = [
        node("Pow", "x two", "squares"),
        node("ReduceMean", "squares", "mean", axes=[-1]),
        node("Add", "mean epsilon", "floor"),
        node("Sqrt", "floor", "root"),
        node("Reciprocal", "root", "factor"),
        node("Mul", "x factor", "y"),
    ]
    check_in_half(nodes, {"x": x}, two=2.0, epsilon=1e-12)


def test_a_mean_whose_sum_exceeds_float16():
    x = abs(normal(3, 5000)) * 100
    check_in_half([node("ReduceMean", "x", "y", axes=[1])], {"x": x})


def test_positions_stay_exact():
    nodes = [
        node("Cast", "at", "real", to=1),
        node("Mul", "real rates", "angles"),
        node("Sin", "angles", "y"),
    ]
    check_in_half(nodes, {"at": np.arange(5000, 5040)[:, None]}, rates=abs(normal(8)))


def test_a_large_factor_is_not_taken_for_a_mask():
    nodes = [node("Mul", "x big", "large"), node("Relu", "large", "y")]
    x = np.abs(normal(40)) + 1
    model = make_model(nodes, {"x": x}, big=np.float32(1e10))
    check_model(model, {"x": x}, tolerance=5e-3, precision="float16")


@pytest.mark.parametrize("checked", [False, True])
def test_the_first_node_that_overflows_is_named(checked):
    x = np.full(50, 300, np.float32)
    nodes = [node("Relu", "x", "r"), node("Mul", "r x", "s", name="square"), node("Neg", "s", "y")]
    executable = ipuc.compile(make_model(nodes, {"x": x}), precision="float16")
    assert np.isinf(executable.run({"x": x}, checked)["y"]).all()
    assert (executable.run({"x": x / 3}, checked, check_overflow=True)["y"] == -1e4).all()
    with pytest.raises(ipuc.Error, match=r"node 'square' \(Mul\): overflow: .* exceeds 65504"):
        executable.run({"x": x}, checked, check_overflow=True)
