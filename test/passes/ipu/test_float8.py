"""`precision="float8"`, against a formula and crossed with other features."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import ipuc

from support import assert_same, make_model, node, normal, reference
from support.cli import ipuc as command

FLOAT8 = {"precision": "float8", "target": "c600"}
ENGINES = ({"checked": True}, {"engine": "numpy"}, {"engine": "native"})


def rounded(x, headroom=1):
    scale = 2.0 ** np.ceil(np.log2(headroom * np.abs(x).max() / 240))
    return (x.astype(np.float16) / np.float32(scale)).astype(ml_dtypes.float8_e4m3fnuz) * scale


@pytest.mark.parametrize("size", [1e-2, 1, 1e3])
def test_a_product_follows_the_formula_at_any_scale(size):
    x, w = normal(40, 96) * size, normal(96, 48) / 8
    model = make_model([node("MatMul", "x w", "y")], {"x": x}, w=w)
    exe = ipuc.compile(model, sample_inputs={"x": x}, tiles=6, **FLOAT8)
    expected = np.float32(np.float64(rounded(x, 2)) @ np.float64(rounded(w)))
    for how in ENGINES:
        assert_same(exe.run({"x": x}, **how), {"y": expected}, 2e-3)


def test_every_half_rounds_alike_in_each_engine_and_saturates():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.tile(x[np.isfinite(x)][:, None], 32) * np.eye(32, dtype=np.float16)[0]
    model = make_model([node("MatMul", "x w", "y")], {"x": x}, w=np.eye(32, 1, dtype=np.float16))
    exe = ipuc.compile(model, sample_inputs={"x": x.clip(-120, 120)}, **FLOAT8)  # a scale of 1
    expected = np.clip(x[:, :1], -240, 240).astype(ml_dtypes.float8_e4m3fnuz).astype(np.float16)
    for how in ENGINES:
        np.testing.assert_array_equal(exe.run({"x": x}, check_overflow=False, **how)["y"], expected)


def network():
    nodes = [node("Conv", "x a", "c", pads=[1] * 4), node("Relu", "c", "r")]
    nodes += [node("Conv", "r b", "d", strides=[2, 2]), node("Flatten", "d", "f")]
    weights = {"a": normal(32, 32, 3, 3) / 17, "b": normal(16, 32, 1, 1) / 6}
    nodes.append(node("Gemm", "f w", "y", transB=1))
    return make_model(nodes, {"x": (2, 32, 8, 8)}, weights=weights, w=normal(10, 256) / 16)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ipus": 2, "micro_batches": 3},
        {"replicas": 2},
        {"remote_weights": True},
        {"constant_weights": False},
        {"host_nodes": ["Relu_r"]},
        {"memory_share": 0.005},
    ],
    ids=str,
)
def test_a_network_with_other_features(options, tmp_path):
    model, count = network(), options.get("micro_batches", options.get("replicas"))
    x = 500 * normal(count or 1, 2, 32, 8, 8)
    expected = np.stack([reference(model, {"x": each})["y"] for each in x])
    inputs, expected = ({"x": x}, expected) if count else ({"x": x[0]}, expected[0])
    exe = ipuc.compile(model, sample_inputs=[inputs], tiles=8, **FLOAT8, **options)
    assert exe.ir("ipu").count("log2_scale") >= 3
    exe.save(tmp_path / "m.ipux")
    checked = ipuc.load(tmp_path / "m.ipux").run(inputs, checked=True)
    assert_same(checked, {"y": expected}, 0.12)
    for how in ENGINES[1:]:
        assert_same(exe.run(inputs, **how), checked, 1e-2)


def test_the_matrix_engine_doubles_its_rate_and_weights_take_half():
    model = make_model([node("MatMul", "x w", "y")], {"x": (2048, 1024)}, w=normal(1024, 1024))
    shared = {"target": "c600", "tiles": 128, "partials": "float16"}
    half = ipuc.compile(model, precision="float16", **shared).report()
    quarter = ipuc.compile(model, precision="float8", example_inputs=normal(2048, 1024), **shared)
    quarter = quarter.report()

    def product_cycles(report):
        return sum(step["compute"] for step in report["timeline"] if "ConvPartial" in step["kind"])

    assert product_cycles(quarter) == pytest.approx(product_cycles(half) / 2, rel=0.1)
    assert quarter["memory"]["always_live_bytes"] == pytest.approx(1024**2, rel=0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "bow"}, "bow has none"),
        ({"precision": "float32", "sample_inputs": {"x": 0}}, "needs precision"),
        ({"sample_inputs": {"z": 0}}, "sample_inputs.*'z'"),
        ({"sample_inputs": {"x": np.full((2, 32), np.inf, np.float32)}}, "not finite"),
        ({"loss": "y", "gradients": ["x"]}, "for inference"),
    ],
)
def test_refusals(options, cause):
    nodes = [node("MatMul", "x w", "a"), node("ReduceSum", "a", "y", keepdims=0)]
    with pytest.raises(ipuc.Error, match=cause):
        ipuc.compile(make_model(nodes, {"x": (2, 32)}, w=normal(32, 4)), **FLOAT8 | options)


def test_the_command_takes_samples_from_a_file(tmp_path):
    onnx.save(network(), model := tmp_path / "m.onnx")
    np.savez(inputs := tmp_path / "x.npz", x=1000 * normal(2, 32, 8, 8))
    flags = "--precision", "float8", "--target", "c600", "--sample-inputs", str(inputs)
    assert "y agrees" in command("run", str(model), "-i", str(inputs), "--compare", *flags).stdout
