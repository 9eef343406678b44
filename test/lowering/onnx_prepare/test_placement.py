"""What runs on the host, and what the user is told of it."""

import warnings
from unittest.mock import patch

import numpy as np
import pytest
from onnx import TensorProto

import ipuc
from ipuc.dialects.ipu import Tensor
from ipuc.errors import UnsupportedOnTilesError
from ipuc.evaluator.functions import register_op
from ipuc.lowering.onnx_rules.registry import ONNX_RULES, rule

from support import check_model, make_model, node, normal


def host_nodes(executable):
    return {op["name"] for op in executable.report()["host_ops"]}


def compile_quietly(model, **options):
    with warnings.catch_warnings(action="error", category=ipuc.CompileWarning):
        return ipuc.compile(model, **options)


def mixed_model():
    nodes = [
        node("MatMul", "x w", "product"),
        node("Cast", "product", "wide", "widen", to=TensorProto.DOUBLE),
        node("Mul", "wide third", "scaled", "scale"),
        node("Cast", "scaled", "narrow", "narrow", to=TensorProto.FLOAT),
        node("Relu", "narrow", "positive"),
        node("NonZero", "positive", "where", "find"),
        node("Cast", "where", "places", "places", to=TensorProto.FLOAT),
        node("ReduceSum", "places", "total", "total", keepdims=0),
        node("Add", "positive total", "y"),
    ]
    inputs = {"x": normal(4, 8)}
    return make_model(nodes, inputs, w=normal(8, 6), third=np.array(1 / 3)), inputs


def test_float64_and_nonzero_run_on_the_host_and_the_rest_on_the_tiles():
    with pytest.warns(ipuc.CompileWarning, match=r"(?s)'scale'.*f64.*'find'") as caught:
        executable = check_model(*mixed_model(), host_fallback=True)
    assert len(caught) == 1
    assert host_nodes(executable) == {"widen", "scale", "narrow", "find", "places", "total"}
    report = executable.report()
    assert {"MatMul", "Relu", "Add"} <= {entry["op"] for entry in report["nodes"]}
    assert report["host_transfers"]["to_host"]["bytes"] == 2 * 4 * 6 * 4
    assert report["host_transfers"]["to_device"]["bytes"] == 4 * 6 * 4 + 4


def test_without_fallback_one_error_lists_the_culprits():
    with pytest.raises(ipuc.UnsupportedError, match=r"(?s)'widen'.*'scale'.*'find'") as caught:
        ipuc.compile(mixed_model()[0], host_fallback=False)
    assert "'total'" not in str(caught.value)


def test_an_unsupported_attribute_sends_the_op_to_the_host():
    inputs = {"x": np.array([0, 4 << 26], np.int32)}
    resize = node("Resize", ["x", "", "scales"], "y", mode="linear")
    model = make_model([resize], inputs, scales=np.float32([2]))
    with pytest.warns(ipuc.CompileWarning, match="interpolating int32"):
        executable = ipuc.compile(model)
    assert executable.run(inputs)["y"].tolist() == [0, 1 << 26, 3 << 26, 4 << 26]


def refuse(x):
    raise UnsupportedOnTilesError("not like this")


def test_a_users_rule_can_send_its_node_to_the_host():
    inputs = {"x": normal(3)}
    model = make_model([node("Softsign", "x", "y", "mine")], inputs)
    with patch.dict(ONNX_RULES):
        rule("Softsign")(refuse)
        with pytest.warns(ipuc.CompileWarning, match=r"'mine'.*not like this"):
            assert host_nodes(check_model(model, inputs, host_fallback=True)) == {"mine"}
        with pytest.raises(ipuc.UnsupportedError, match=r"'mine'.*not like this"):
            ipuc.compile(model, host_fallback=False)


def test_a_not_implemented_error_in_a_rule_is_no_fallback():
    model = make_model([node("Relu", "x", "y")], {"x": (3,)})
    with (
        patch.object(Tensor, "map", side_effect=NotImplementedError("stray")),
        pytest.raises(NotImplementedError, match="stray") as caught,
    ):
        compile_quietly(model)
    assert "the tiles cannot run" not in str(caught.value)


@pytest.mark.parametrize("op", ["Tanh", "MeanVarianceNormalization"])
def test_named_nodes_go_to_the_host_without_a_warning(op):
    inputs = {"x": normal(2, 3, 4, 4)}
    nodes = [node("Neg", "x", "a"), node(op, "a", "b", "mine"), node("Relu", "b", "y")]
    model = make_model(nodes, inputs)
    with warnings.catch_warnings(action="error", category=ipuc.CompileWarning):
        assert host_nodes(check_model(model, inputs, host_nodes=["mine"])) == {"mine"}
    with pytest.raises(ipuc.InvalidInputError, match="no node 'mien'; did you mean 'mine'"):
        ipuc.compile(model, host_nodes=["mien"])


def custom_model(op_type, **attributes):
    nodes = [node(op_type, "x", "c", "custom", domain="test", **attributes), node("Neg", "c", "y")]
    return make_model(nodes, {"x": (3,)})


def test_a_custom_op_with_types_leaves_its_readers_on_the_tiles():
    register_op("Scale", lambda x, by: x * by, "test", infer=lambda x, by: x)
    executable, x = compile_quietly(custom_model("Scale", by=2.0)), normal(3)
    np.testing.assert_array_equal(executable.run({"x": x})["y"], -2 * x)
    assert host_nodes(executable) == {"custom"}


def test_the_readers_of_a_custom_op_without_types_follow_it():
    register_op("Twice", lambda x: np.tile(x, 2), "test")
    with pytest.warns(ipuc.CompileWarning, match="Neg"):
        executable, x = ipuc.compile(custom_model("Twice")), normal(3)
    np.testing.assert_array_equal(executable.run({"x": x})["y"], -np.tile(x, 2))


def test_an_unregistered_op_is_an_error_with_advice():
    with pytest.raises(ipuc.UnsupportedError, match=r"'custom'.*register_op\('Strange'"):
        ipuc.compile(custom_model("Strange"))


@pytest.mark.parametrize("checked", [False, True])
def test_an_exception_names_the_region_and_the_executable_still_runs(checked):
    def picky(x):
        if x[0] < 0:
            raise KeyError("too small")
        return x

    register_op("Picky", picky, "test", infer=lambda x: x)
    executable, x = compile_quietly(custom_model("Picky")), np.ones(3, np.float32)
    with pytest.raises(ipuc.ExecutionError, match=r"(?s)host_0.*too small"):
        executable.run({"x": -x}, checked=checked)
    np.testing.assert_array_equal(executable.run({"x": x}, checked=checked)["y"], -x)


def test_host_types_pass_straight_through():
    inputs = {"x": normal(3, dtype=np.float64), "unused": normal(2, dtype=np.float64)}
    nodes = [node("Identity", "x", "y"), node("Identity", "w", "z")]
    model = make_model(nodes, inputs, "y z", w=normal(2, dtype=np.float64))
    with pytest.warns(ipuc.CompileWarning, match="f64"):
        check_model(model, inputs, 0, host_fallback=True)
