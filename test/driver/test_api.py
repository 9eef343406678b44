import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import pytest

import ipuc
from ipuc.driver.compiler import compile_module
from ipuc.driver.files.ir_text import format_module, parse_module
from ipuc.driver.options.declarations import Options
from ipuc.driver.source import load_module

from support import DEMO, assert_same, check_model, make_model, node, normal, reference

LEVELS = ("onnx", "ipu", "vertex")


def dense_layer(x_shape=(4, 20)):
    nodes = [node("MatMul", "x w", "product", name="layer"), node("Relu", "product", "y")]
    return make_model(nodes, {"x": x_shape}, w=normal(20, 12))


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes, onnx.load])
def test_each_form_of_a_model_compiles(form):
    inputs = {"image": normal(2, 3, 32, 32)}
    expected = reference(onnx.load(DEMO), inputs)
    check_model(form(DEMO), inputs, expected=expected, dims={"batch": 2}, tiles=16)


def test_the_callers_model_is_left_unchanged():
    model = dense_layer(("n", 20))
    before = model.SerializeToString()
    executable = ipuc.compile(model, dims={"n": 2}, outputs=["product"])
    assert model.SerializeToString() == before

    module = parse_module(executable.ir("onnx")).module
    before = format_module(module)
    ipuc.compile(module, tiles=4)
    assert format_module(module) == before


@pytest.mark.parametrize("level", LEVELS)
def test_compiling_goes_on_from_each_level(level):
    model, inputs = dense_layer(), {"x": normal(4, 20)}
    original = ipuc.compile(model, target="bow", tiles=8)
    module = parse_module(original.ir(level)).module
    resumed = check_model(module, inputs, expected=reference(model, inputs))
    assert resumed.report() == original.report()


def test_inner_tensors_survive_folding_and_fusion():
    model, inputs = onnx.load(DEMO), {"image": normal(1, 3, 32, 32)}
    inner = [name for each in model.graph.node for name in each.output]
    for outputs in (["stem"], ["normed", "block"], [*inner, "stem_weight", "image"]):
        check_model(model, inputs, dims={"batch": 1}, outputs=outputs, tiles=32)


def test_inner_tensors_survive_constant_folding_and_merging():
    nodes = [
        node("Neg", "w", "folded"),
        node("Transpose", "x", "there"),
        node("Transpose", "there", "back"),
        node("Add", "back folded", "first"),
        node("Add", "back folded", "twin"),
        node("Exp", "x", "unused"),
        node("Mul", "first twin", "y"),
    ]
    inputs = {"x": normal(3, 5)}
    model = make_model(nodes, inputs, w=normal(5))
    check_model(model, inputs, outputs=["folded", "there", "back", "first", "twin", "unused"])


def test_the_report_is_plain_data_that_adds_up():
    executable = ipuc.compile(dense_layer(), target="c600", tiles=8)
    report = executable.report()
    assert json.loads(json.dumps(report)) == report
    assert report["target"].items() >= {"name": "c600", "tiles": 8, "clock_hz": 1.5e9}.items()
    cycles, memory = report["cycles"], report["memory"]
    assert cycles["total"] == cycles["compute"] + cycles["exchange"] + cycles["sync"] > 0
    assert cycles["total"] == sum(each["cycles"] for each in report["nodes"])
    assert memory["fits"] and memory["peak_tile_bytes"] == max(memory["bytes_by_tile"])
    (layer,) = [each for each in report["nodes"] if each["name"] == "layer"]
    assert layer["op"] == "MatMul" and 1 <= layer["tiles"] <= 8
    report["memory"].clear()
    assert executable.report()["memory"]["fits"]


def test_a_model_that_does_not_fit_is_refused_with_its_report():
    model = make_model([node("Relu", "x", "y", name="wide")], {"x": (1024, 1024)})
    with pytest.raises(ipuc.OutOfMemoryError) as refusal:
        ipuc.compile(model, tiles=2)
    memory, message = refusal.value.report["memory"], str(refusal.value)
    assert not memory["fits"] and memory["peak_tile_bytes"] > 2 * 1024 * 1024
    assert f"tile {memory['fullest_tile']} needs {memory['peak_tile_bytes']:,} bytes" in message
    assert "1024x1024xf32" in message


def shares_tried(model, fits=False, **given):
    shares = []

    def record(configured, module):
        if configured.name == "ipu-plan-convs":
            shares.append(configured.memory_share)
        return nullcontext()

    options = Options.of(given)
    with nullcontext() if fits else pytest.raises(ipuc.OutOfMemoryError):
        compile_module(load_module(model, options), options, record)
    return shares


def test_the_memory_share_is_tightened_until_the_model_fits():
    inputs = {"x": normal(256, 256)}
    model = make_model([node("MatMul", "x w", "y")], inputs, w=normal(256, 256))
    options = {"target": ipuc.Target(tiles=16, tile_bytes=120_000), "memory_share": 1}
    assert len(shares_tried(model, fits=True, **options)) > 1
    check_model(model, inputs, **options)


def test_the_memory_share_is_tightened_only_while_there_is_hope():
    wide = make_model([node("Relu", "x", "y")], {"x": (1024, 1024)})
    assert shares_tried(wide, tiles=2, memory_share=0.8) == [0.8]
    heavy = make_model([node("MatMul", "x w", "y")], {"x": (1, 1024)}, w=normal(1024, 1024))
    assert shares_tried(heavy, tiles=2) == [0.6]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tile": 4}, "no option 'tile'"),
        ({"tiles": 0}, "tiles"),
        ({"tiles": True}, "tiles"),
        ({"tiles": 1473}, "1472 tiles"),
        ({"target": "mk9"}, "mk1, mk2, bow, c600"),
        ({"partials": "half"}, "'float32' or 'float16'"),
        ({"memory_share": float("nan")}, "from 0 to 1"),
        ({"host_fallback": "no"}, "True or False"),
        ({"outputs": "product"}, "outputs"),
        ({"outputs": ["absent"]}, "absent"),
        ({"dims": {"n": -1}}, "dims"),
        ({"shapes": {"x": 4}}, "shapes"),
        ({"shapes": {"z": (4, 20)}}, "'z'"),
    ],
)
def test_a_wrong_option_is_refused(options, cause):
    with pytest.raises(ipuc.Error, match=cause):
        ipuc.compile(dense_layer(), **options)


@pytest.mark.parametrize(
    ("level", "options", "cause"),
    [
        ("onnx", {"outputs": ["product"]}, "inner tensors"),
        ("onnx", {"dims": {"n": 1}}, "past the onnx phase"),
        ("onnx", {"shapes": {"x": (5, 20)}}, r"\[4, 20\]"),
        ("ipu", {"target": "mk1"}, "already planned"),
        ("ipu", {"partials": "float16"}, "past the ipu phase"),
        ("vertex", {"shapes": {"x": (5, 20)}}, r"\[4, 20\]"),
        ("vertex", {"tiles": 4}, "already planned"),
    ],
)
def test_an_option_that_comes_too_late_for_ir_is_refused(level, options, cause):
    executable = ipuc.compile(dense_layer(), tiles=8)
    with pytest.raises(ipuc.InvalidInputError, match=cause):
        ipuc.compile(parse_module(executable.ir(level)).module, **options)


@pytest.fixture(scope="module")
def negate():
    inputs = {"x": np.zeros((2, 2), np.float32), "n": np.zeros(2, np.int32)}
    return ipuc.compile(make_model([node("Neg", "x", "y"), node("Neg", "n", "m")], inputs, "y m"))


@pytest.mark.parametrize(
    "x",
    [
        [[1, 2], [3, 4]],
        np.array([[1.0, 2], [3, 4]]),
        np.array([[1, 2], [3, 4]], ">f4"),
        np.array([[1, 3], [2, 4]], np.float32).T,
    ],
)
def test_inputs_are_converted_where_that_is_safe(negate, x):
    expected = {"y": -np.float32([[1, 2], [3, 4]]), "m": np.int32([-5, 6])}
    assert_same(negate.run({"x": x, "n": [5, -6]}), expected, tolerance=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.zeros((2, 3))}, r"shape \[2, 2\], but its shape is \[2, 3\]"),
        ({"x": [[1], [2, 3]]}, "no array"),
        ({"x": np.full((2, 2), 1e300)}, "safely"),
        ({"x": np.full((2, 2), 2**24 + 1)}, "safely"),
        ({"x": np.full((2, 2), 1j)}, "safely"),
        ({"n": [2**31, 0]}, "safely"),
        ({"n": np.uint32([2**31, 0])}, "safely"),
        ({"n": [0.5, 0]}, "safely"),
        ({"n": ["1", "2"]}, "safely"),
        ({"z": 1}, "no input 'z'.*'x', 'n'"),
    ],
)
def test_a_wrong_input_is_refused(negate, change, cause):
    with pytest.raises(ipuc.InvalidInputError, match=cause):
        negate.run({"x": np.zeros((2, 2)), "n": [0, 0]} | change)


def test_missing_inputs_are_refused(negate):
    with pytest.raises(ipuc.InvalidInputError, match="'n' is missing"):
        negate.run({"x": np.zeros((2, 2))})
    with pytest.raises(ipuc.InvalidInputError, match="must be a dict"):
        negate.run(np.zeros((2, 2)))
