"""A model without weights reports as it does with them, and refuses all that needs them."""

import json
import re
import tracemalloc

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import ipuc
from ipuc.cli.main import main

from support import make_model, node

RANDOM = np.random.default_rng(0)
X = np.ones((4, 16, 6, 6), np.float32)
TRAINING = {"loss": "loss", "optimizer": ipuc.Adam()}


def weight(*shape, mean=0.0):
    return RANDOM.normal(mean, 0.05, shape).astype(np.float32)


def network():
    """Returns a model whose scales are folded into its weights, and whose products are merged."""
    nodes = [
        node("Conv", "x w", "c"),
        node("BatchNormalization", "c s b mean variance", "n"),
        node("Relu", "n", "r"),
        node("Flatten", "r", "f"),
        node("LayerNormalization", "f gain", "l"),
        node("MatMul", "l wq", "q"),
        node("MatMul", "l wk", "k"),
        node("Mul", "q k", "y"),
        node("ReduceMean", "y", "loss", keepdims=0),
    ]
    weights = {"w": weight(16, 16, 3, 3), "wq": weight(256, 64), "wk": weight(256, 64)}
    weights |= {"b": weight(16), "mean": weight(16), "gain": weight(256, mean=1)}
    weights |= {"s": weight(16, mean=1), "variance": weight(16, mean=1)}
    return make_model(nodes, {"x": X}, weights=weights)


def without_data(model, path, **settings):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="data", size_threshold=0, **settings)
    path.with_name("data").unlink()
    return path


def figures(report):
    memory = report["memory"]
    return report["cycles"]["total"], memory["peak_tile_bytes"], memory["peak_total_bytes"]


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("mode", [{}, TRAINING], ids=["inference", "training"])
def test_the_report_is_that_of_the_real_model(mode, precision, tmp_path):
    options = mode | {"precision": precision, "tiles": 16}
    path = without_data(model := network(), tmp_path / "m.onnx")
    found = ipuc.compile(path, weights=False, **options).report()
    real = ipuc.compile(model, **options).report()
    np.testing.assert_allclose(figures(found), figures(real), rtol=0.03)
    assert found["guessed_weights"] and not real["guessed_weights"]


def test_all_that_needs_the_weights_is_refused(tmp_path):
    path = without_data(network(), tmp_path / "m.onnx")
    with pytest.raises(ipuc.InvalidInputError, match="'data' is missing"):
        ipuc.compile(path)
    exe = ipuc.compile(path, weights=False, tiles=16)
    for action in (
        lambda: exe.run({"x": X}),
        lambda: exe.run({"x": X}, checked=True),
        lambda: exe.save(tmp_path / "p.ipux"),
        exe.weights,
        exe.to_onnx,
    ):
        with pytest.raises(ipuc.InvalidInputError, match="its weights have no data"):
            action()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("phase", ["onnx", "ipu", "vertex"])
@pytest.mark.parametrize("spelling", ["absent", r'blob "0\1"'])
def test_ir_without_data_reports_and_does_not_run(phase, spelling, tmp_path):
    real = ipuc.compile(network(), tiles=16)
    (path := tmp_path / "m.mlir").write_text(re.sub(r'blob "(\w+)"', spelling, real.ir(phase)))
    exe = ipuc.compile(path)
    np.testing.assert_allclose(figures(exe.report()), figures(real.report()), rtol=0.03)
    with pytest.raises(ipuc.InvalidInputError, match="its weights have no data"):
        exe.run({"x": X})


def test_ir_that_was_computed_from_guesses_never_runs(tmp_path):
    nodes = [node("Sqrt", "v", "s"), node("Mul", "x s", "y")]
    path = without_data(make_model(nodes, {"x": (8,)}, v=weight(8, mean=1)), tmp_path / "m.onnx")
    ir = tmp_path / "m.mlir"
    assert command("compile", path, "--no-weights", "--emit", "ipu", "-o", ir).exit_code == 0
    assert "its weights have no data" in command("run", ir, "--random-inputs").output


def test_the_flag_does_without_external_data_or_a_side_file(tmp_path):
    onnx.save(model := network(), whole := tmp_path / "whole.onnx")
    command("compile", whole, "--emit", "onnx", "-o", ir := tmp_path / "whole.mlir")
    (tmp_path / "whole.weights.npz").unlink()
    expected = figures(ipuc.compile(model, tiles=16).report())
    for path in (without_data(model, tmp_path / "m.onnx"), ir):
        assert "is missing" in command("report", path).output
        found = json.loads(command("report", path, "--no-weights", "--json", "--tiles", 16).stdout)
        np.testing.assert_allclose(figures(found), expected, rtol=0.03)
    assert "weights have no data" in command("report", tmp_path / "m.onnx", "--no-weights").stdout


def test_a_constant_node_may_lack_its_data(tmp_path):
    constant = node("Constant", "", "w", value=onnx.numpy_helper.from_array(weight(64, 64)))
    model = make_model([constant, node("MatMul", "x w", "y")], {"x": (2, 64)})
    path = without_data(model, tmp_path / "m.onnx", convert_attribute=True)
    found = figures(ipuc.compile(path, weights=False, tiles=4).report())
    assert found == figures(ipuc.compile(model, tiles=4).report())


@pytest.mark.parametrize(
    ("op", "inputs", "value"),
    [
        ("Reshape", "x c", np.array([4, -1])),
        ("Pow", "x c", np.float32(2)),
        ("Resize", ["x", "", "c"], np.float32([1, 1, 2, 2])),
    ],
)
def test_what_decides_the_form_of_the_program_is_not_guessed(op, inputs, value, tmp_path):
    path = without_data(make_model([node(op, inputs, "y")], {"x": X}, c=value), tmp_path / "m.onnx")
    with pytest.raises(ipuc.InvalidInputError, match="constant 'c' is needed, and is missing"):
        ipuc.compile(path, weights=False, tiles=4)


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": False}, {"remote_weights": True}, {"constant_weights": False}],
    ids=str,
)
def test_a_report_computes_and_copies_no_weight(options, tmp_path):
    weights = {"gain": weight(2048, mean=1), "a": weight(2048, 2048), "b": weight(2048, 2048)}
    nodes = [
        node("LayerNormalization", "x gain", "l"),
        node("MatMul", "l a", "p"),
        node("Gemm", "l b", "q", transB=1),
        node("Mul", "p q", "y"),
    ]
    onnx.save(make_model(nodes, {"x": (2, 2048)}, weights=weights), path := tmp_path / "m.onnx")
    ipuc.compile(path, precision="float16", **options)  # imports what it needs
    tracemalloc.start()
    try:
        ipuc.compile(path, precision="float16", **options).report()
        assert tracemalloc.get_traced_memory()[1] < weights["a"].nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("checked", [False, True])
def test_no_entry_point_runs_on_guesses(checked, tmp_path):
    body = """{
      %w = ipu.constant {value = dense<256xf32, absent>} : tensor<256xf32>
      ipu.output %w {tensor = "y"}
    }"""
    (path := tmp_path / "m.mlir").write_text(f"builtin.module @a {body}\nbuiltin.module @b {body}")
    exe = ipuc.compile(path, tiles=4)
    for entry in (exe, exe.entry("b")):
        with pytest.raises(ipuc.InvalidInputError, match="its weights have no data"):
            entry.run({}, checked=checked)
        assert entry.report()["guessed_weights"]
    with pytest.raises(ipuc.InvalidInputError, match="its weights have no data"):
        exe.save(tmp_path / "p.ipux")
