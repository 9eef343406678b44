"""Which initializers of an ONNX file are trained, and what is said of the rest."""

import numpy as np
import onnx
import pytest
from onnx import helper

import ipuc
from ipuc.report.text import summary

from support import cli, make_model, node, normal

pytestmark = pytest.mark.filterwarnings("error::ipuc.CompileWarning")

X = normal(3, 4)
KIND = "pkg.torch.export.graph_signature.InputSpec.kind"


def model_with(op, constant):
    nodes = [
        node("MatMul", "x w", "hidden"),
        node(op, "hidden c", "y"),
        node("ReduceSum", "y", "loss", keepdims=0),
    ]
    return make_model(nodes, {"x": X}, w=np.ones((4, 2), np.float32), c=np.float32(constant))


def train(model, **options):
    return ipuc.compile(model, loss="loss", optimizer=ipuc.SGD(0.1), tiles=2, **options)


def describe(model, name, metadata):
    info = model.graph.value_info.add(name=name)
    helper.set_metadata_props(info, metadata)


@pytest.mark.parametrize(
    ("op", "constant", "role"),
    [
        ("Pow", 2, "an exponent"),
        ("Div", 8, "a divisor"),
        ("Add", 1e-5, "an epsilon"),
        ("Add", [0, -1e9], "a mask"),
        ("Mul", np.tri(3, 2), "a mask"),
        ("Min", 6, "a bound"),
    ],
)
def test_a_likely_constant_stops_compiling_until_an_option_settles_it(op, constant, role):
    model = model_with(op, constant)
    with pytest.raises(ipuc.InvalidInputError, match=f"'c': looks like {role}\n.*frozen.*trained"):
        train(model)
    assert train(model, frozen=[]).report()["trained"] == ["c", "w"]
    assert train(model, trained=["w"]).report()["trained"] == ["w"]
    report = train(model, frozen=["c"]).report()
    assert report["trained"] == ["w"]
    assert "trains  weight 'w'" in summary(report)
    assert ipuc.compile(model, constant_weights=False, tiles=2).report()["trained"] == []


def test_the_question_names_each_lone_number_that_the_loss_depends_on():
    nodes = [
        node("MatMul", "x w", "scores"),
        node("Mul", "scores scale", "scaled"),
        node("Softmax", "scaled", "p"),
        node("Pow", "p aside", "other"),
        node("Mul", "p half", "y"),
        node("ReduceSumSquare", "y", "loss", keepdims=0),
    ]
    numbers = dict.fromkeys(["scale", "aside", "half"], np.float32(0.5))
    with pytest.raises(ipuc.InvalidInputError) as caught:
        train(make_model(nodes, {"x": X}, ["loss", "other"], w=normal(4, 2), **numbers))
    assert str(caught.value).splitlines()[1:-1] == [
        "  'half': is a lone number",
        "  'scale': looks like the scale of a softmax",
    ]


def test_the_flags_settle_it_too(tmp_path):
    onnx.save(model_with("Pow", 2), path := tmp_path / "model.onnx")
    command = "report", path, "--tiles", 2, "--loss", "loss", "--optimizer", "sgd:0.1"
    assert "'c': looks like an exponent" in cli.refusal(*command)
    assert "2 weights" in cli.ipuc(*command, "--freeze", "").stdout
    assert "weight 'w'" in cli.ipuc(*command, "--train", "w*").stdout


def test_an_empty_list_needs_no_optimizer_and_an_empty_trained_trains_nothing():
    model = model_with("Pow", 2)
    ipuc.compile(model, frozen=[], loss_scaling=1, tiles=2)
    with pytest.warns(ipuc.CompileWarning, match="trained is empty"):
        exe = train(model, trained=[])
    assert exe.run({"x": X}) == exe.run({"x": X}) and exe.report()["trained"] == []


@pytest.mark.parametrize(("op", "constant"), [("Add", 0), ("Add", [1e-5, 0]), ("Mul", 0.5)])
def test_a_bias_or_a_scale_is_trained_in_silence(op, constant):
    assert train(model_with(op, constant)).report()["trained"] == ["c", "w"]


@pytest.mark.parametrize("metadata", [{}, {KIND: "BUFFER"}, {KIND: "CONSTANT_TENSOR"}])
@pytest.mark.parametrize("constant_weights", [True, False])
def test_only_the_parameters_of_pytorch_are_trained(metadata, constant_weights):
    model = model_with("Pow", 2)
    describe(model, "w", {KIND: "PARAMETER"})
    describe(model, "c", metadata)
    exe = train(model, constant_weights=constant_weights)
    exe.run({"x": X})
    assert exe.report()["trained"] == ["w"]
    assert exe.weights().get("c", 2) == 2
    expected = 1 - 0.1 * X.T @ (2 * X @ np.ones((4, 2)))
    np.testing.assert_allclose(exe.weights()["w"], expected, atol=1e-5)


def test_a_weight_that_was_added_to_an_export_is_trained():
    model = model_with("Add", [1, 2])
    describe(model, "w", {KIND: "PARAMETER"})
    assert train(model).report()["trained"] == ["c", "w"]


def test_a_folded_parameter_is_trained_with_a_warning():
    model = model_with("Add", [1, 2])
    signature = "p_a: PARAMETER target='layer.weight'\np_c: PARAMETER target='c'"
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    helper.set_metadata_props(model.graph, {key: signature})
    describe(model, "w", {"pkg.onnxscript.optimizer.folded_from": "['layer.weight']"})
    with pytest.warns(ipuc.CompileWarning, match="folded away parameter 'layer.weight'"):
        assert train(model).report()["trained"] == ["c", "w"]


def test_a_constant_that_was_folded_from_the_shape_of_a_parameter_is_not_trained():
    model = model_with("Add", [0, 0])
    describe(model, "w", {KIND: "PARAMETER"})
    describe(model, "c", {"pkg.onnxscript.optimizer.folded_from": "['val_1', 'w']"})
    with pytest.warns(ipuc.CompileWarning, match="folded away"):
        assert train(model).report()["trained"] == ["w"]
