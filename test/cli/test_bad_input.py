"""Bad files and the limits, through the command: status 1, the cause, and no output."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper

from ipuc.cli.main import main

from support import make_model, node

EMIT = ("--emit", "vertex", "-o")
X = {"x": (2, 3)}
RELU = make_model([node("Relu", "x", "y")], X)


def external(location):
    model = make_model([node("Add", "x w", "y")], X, w=np.ones(3, np.float32))
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    return model


def filled(extents, *readers):
    nodes = [node("ConstantOfShape", "shape", "big"), *readers]
    return make_model(nodes, {"x": (1,)}, shape=np.array(extents))


def calls(levels, width):
    """Each function calls the next `width` times, and the last is a Relu."""
    model = make_model([node("Relu", "x", "y")], X)
    model.graph.node[0].op_type, model.graph.node[0].domain = "F0", "own"
    model.opset_import.add(domain="own", version=1)
    for level in range(levels):
        op, domain = (f"F{level + 1}", "own") if level < levels - 1 else ("Relu", "")
        body = [node(op, f"t{i}", f"t{i + 1}", domain=domain) for i in range(width)]
        signature = ("own", f"F{level}", ["t0"], [f"t{width}"])
        model.functions.append(helper.make_function(*signature, body, model.opset_import))
    return model


def nested(depth):
    return "builtin.module {" * depth + "}" * depth


HUGE = [10**6, 10**6]
TOO_MANY = "'ConstantOfShape_big' (ConstantOfShape): a tensor of shape 1000000x1000000 spans"
RESIZE = make_model([node("Resize", ["x", "", "", "to"], "y")], X, to=np.array([2, 2**30]))
CASES = {
    "empty": (b"", "is empty"),
    "cut": (RELU.SerializeToString()[:30], "cut short"),
    "not ONNX": (b"\x89PNG\r\n\x1a\n" * 9, "not an ONNX model"),
    "LFS pointer": (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS pointer"),
    "missing data": (external("weights.bin"), "'weights.bin' is missing"),
    "data outside": (external("../weights.bin"), "outside the model's folder"),
    "cycle": (make_model([node("Add", "x y", "z"), node("Relu", "z", "y")], X), "has a cycle"),
    "undefined": (make_model([node("Add", "x ghost", "y")], X), "'ghost' is not defined"),
    "shapes": (make_model([node("Add", "x z", "y")], X | {"z": (4,)}), "Incompatible dimensions"),
    "huge output": (filled(HUGE), TOO_MANY),
    "huge operand": (filled(HUGE, node("Add", "big x", "y")), TOO_MANY),
    "huge and folded": (filled(HUGE, node("ReduceSum", "big", "y")), TOO_MANY),
    "huge on the host": (filled(HUGE, node("NonZero", "big", "y")), TOO_MANY),
    "huge input": (make_model([node("Relu", "x", "y")], {"x": HUGE}), "limit is 4,294,967,296"),
    "rank": (make_model([node("Relu", "x", "y")], {"x": (1,) * 33}), "rank 33; the limit is 32"),
    "folded": (filled([2**30], node("ReduceSum", "big", "y")), "computed at compile time"),
    "resize tables": (RESIZE, "computed at compile time"),
    "nodes": (calls(12, 10), "more nodes than the limit of 500,000"),
    "nested calls": (calls(70, 1), "nest more than 64 deep"),
    "nested IR": (nested(70), "nest more than 64 deep"),
    "bottomless IR": (nested(5000), "nested too deeply"),
}


def write(content):
    path = Path("model.mlir" if isinstance(content, str) else "model.onnx")
    if isinstance(content, onnx.ModelProto):
        content = content.SerializeToString()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(*arguments):
    before = set(Path().iterdir())
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    assert set(Path().iterdir()) == before
    return result.stderr


@pytest.mark.parametrize("case", CASES)
def test_a_bad_model_is_refused_with_its_cause(case):
    content, cause = CASES[case]
    assert cause in refusal("compile", write(content), *EMIT, "out.mlir")


def test_an_unwritable_output_is_refused():
    assert "cannot write" in refusal("compile", write(RELU), *EMIT, "model.onnx/out.mlir")


def test_a_huge_shape_that_only_the_run_shows_is_refused():
    model = make_model([node("ConstantOfShape", "shape", "y")], {"shape": np.array(HUGE)})
    np.save("shape.npy", HUGE)
    message = refusal("run", write(model), "-i", "shape=shape.npy", "-o", "out.npz")
    assert "ConstantOfShape_y" in message


def test_nested_calls_within_the_limits_compile():
    arguments = ["compile", write(calls(60, 1)), "--tiles", "4", *EMIT, "out.mlir"]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
