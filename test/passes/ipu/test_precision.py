"""`precision="float16"`, on the idioms that a plain cast breaks."""

import os
import re
import warnings

import numpy as np
import onnx.parser
import pytest

import ipuc

from support import assert_same, check_model, make_model, node, normal, reference
from support.awkward_graphs import awkward_model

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
    assert np.isinf(executable.run({"x": x}, checked, check_overflow=False)["y"]).all()
    assert (executable.run({"x": x / 3}, checked, check_overflow=True)["y"] == -1e4).all()
    with pytest.raises(ipuc.Error, match=r"node 'square' \(Mul\): overflow: .* exceeds 65504"):
        executable.run({"x": x}, checked, check_overflow=True)


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g ' + text)


def element_types(executable, op):
    return re.findall(rf"= ipu\.{op} .*(f\d\d)>", executable.ir("ipu"))


@pytest.mark.filterwarnings("ignore:precision float16 leaves")
@pytest.mark.parametrize("seed", range(int(os.environ.get("IPUC_SEEDS", 40))))
def test_half_agrees_with_single_on_awkward_models(seed):
    model, inputs = awkward_model(seed)
    options = {"precision": "float16", "tiles": 4, "constant_weights": seed % 3 > 0}
    check_model(model, inputs, tolerance=1e-2, **options)


@pytest.mark.parametrize("low", [-1e4, -1e5, -1e9, LOWEST])
@pytest.mark.parametrize("source", ["input", "scalar", "vector"])
def test_a_mask_that_arrives_after_compiling(source, low):
    x, w, hidden = normal(2, 4), normal(4, 3), np.float32([[0, 1, 0], [1, 1, 1]])
    nodes = [node("MatMul", "x w", "s"), node("Add", "s mask", "t"), node("Softmax", "t", "y")]
    inputs, later = {"x": x}, {}
    if source == "input":
        inputs["mask"] = hidden * np.float32(low)
    elif source == "vector":
        later["mask"] = hidden * np.float32(low)
    else:
        nodes.insert(0, node("Mul", "hidden low", "mask"))
        inputs["hidden"], later["low"] = hidden, np.float32(low)
    first = {name: np.ones_like(value) for name, value in later.items()}
    model = make_model(nodes, inputs, w=w, **first)
    executable = ipuc.compile(model, precision="float16", constant_weights=False, tiles=2)
    executable.set_weights(later)
    expected = reference(make_model(nodes, inputs, w=w, **later), inputs)
    for checked in (False, True):
        assert_same(executable.run(inputs, checked), expected, 5e-3)
    assert element_types(executable, "matmul") == ["f16"]


def test_an_epsilon_that_is_set_after_compiling():
    text = "(float[3] x) => (float[3] y) <float e = {1}> { r = Relu(x) s = Add(r, e) y = Log(s) }"
    executable = ipuc.compile(parsed(text), precision="float16", constant_weights=False, tiles=2)
    executable.set_weights({"e": 1e-12})
    np.testing.assert_allclose(executable.run({"x": [-1, 0, 1]})["y"], np.log([1e-12, 1e-12, 1]))


@pytest.mark.parametrize(
    ("op", "attributes", "value"),
    [
        ("AveragePool", {"kernel_shape": [8, 8]}, 2000),
        ("AveragePool", {"kernel_shape": [1, 2]}, 60000),
        ("GlobalAveragePool", {}, 60000),
        ("LpPool", {"kernel_shape": [2, 2]}, 200),
        ("LRN", {"size": 5}, 300),
        ("ReduceL2", {}, 300),
        ("InstanceNormalization", {}, 60000),
        ("Mean", {}, 60000),
    ],
)
def test_what_a_node_sums_on_the_way_does_not_overflow(op, attributes, value):
    x = (np.linspace(0.9, 1, 256).reshape(1, 4, 8, 8) * value).astype(np.float32)
    operands = {"Mean": "x x", "InstanceNormalization": "x s s"}.get(op, "x")
    check_in_half([node(op, operands, "y", **attributes)], {"x": x}, s=np.ones(4, np.float32))


@pytest.mark.filterwarnings("ignore:precision float16 leaves")
def test_a_product_whose_large_mean_a_batch_norm_removes():
    x, w, ones = normal(16, 8) + 300, abs(normal(8, 4)) / 8, np.ones(4, np.float32)
    nodes = [node("MatMul", "x w", "h"), node("BatchNormalization", "h s s mean ones", "y")]
    check_in_half(nodes, {"x": x}, w=w, s=normal(4), mean=300 * w.sum(0), ones=ones)


def test_an_integer_product_stays_exact_and_says_so():
    x = (normal(2, 64) * 40 + 128).clip(0, 255).astype(np.uint8)
    w = (normal(64, 4) * 40).clip(-127, 127).astype(np.int8)
    model = make_model([node("MatMulInteger", "x w", "y", name="dense")], {"x": x}, w=w)
    expected = {"y": x.astype(np.int32) @ w.astype(np.int32)}
    with pytest.warns(ipuc.CompileWarning, match="leaves 100% of the multiplications .* 'dense'"):
        check_model(model, {"x": x}, expected=expected, precision="float16", tiles=4)


def test_an_index_that_a_loop_carries_stays_exact():
    model = parsed("""(float[2] x) => (int64[2] y) <int64 n = {3}, float[2] two = {2, 2}> {
        start = Mul(x, two)
        end = Loop(n, , start) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] u) {
            d = Identity(c)
            u = Mul(v, x)
        }>
        y = Cast<to = 7>(end)
    }""")
    check_model(model, {"x": np.float32([7, 11])}, precision="float16", tiles=2)


def test_only_the_sum_after_a_silu_is_wide():
    nodes = [
        node("Sigmoid", "x", "gate"),
        node("Mul", "x gate", "silu"),
        node("ReduceMean", "silu", "y", axes=[1]),
    ]
    executable = check_in_half(nodes, {"x": normal(4, 64) + 1})
    found = [element_types(executable, op) for op in ("sigmoid", "mul", "reduce")]
    assert found == [["f16"], ["f16"], ["f32"]]


def test_a_residual_block_and_its_classifier_are_all_in_half():
    nodes = [
        node("MatMul", "x w", "a"),
        node("Relu", "a", "r"),
        node("MatMul", "r w", "b"),
        node("Add", "a b", "sum"),
        node("LayerNormalization", "sum scale", "n"),
        node("MatMul", "n w", "logits"),
        node("ArgMax", "logits", "y", axis=1),
    ]
    model = make_model(nodes, {"x": (4, 16)}, w=normal(16, 16), scale=normal(16))
    with warnings.catch_warnings(action="error"):
        executable = ipuc.compile(model, precision="float16", tiles=4)
    for op in ("matmul", "relu", "add", "normalise"):
        assert set(element_types(executable, op)) == {"f16"}, op
