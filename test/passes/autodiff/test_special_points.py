"""The gradient of every differentiable ONNX op at its special points, against PyTorch's."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ipuc
from ipuc.dialects.onnx import OPERATORS
from ipuc.lowering.onnx_rules import ONNX_RULES

from support.gradient_cases import CASES, STORED, upstream

PYTORCH = json.loads(STORED.read_text(encoding="utf-8"))
NO_GRADIENT = {
    "they read only a shape or a type": "EyeLike RandomNormalLike RandomUniformLike",
    "they draw samples": "Bernoulli",
    "they copy bits": "BitCast",
    "their operands decide a shape": "Range",
    "they are optimizers": "Adagrad Adam Momentum",
    "their loops have no fixed length, so they are refused": "MaxRoiPool",
}


def model_of(name):
    case = CASES[name]
    opsets = f'"": {case.opset}, "ai.onnx.preview": 1'
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: [{opsets}]> g () => () {{
            {case.nodes} weighted = Mul(y, upstream) loss = ReduceSum<keepdims=0>(weighted) }}"""
    )
    graph = model.graph
    for input, x in (case.inputs | {"upstream": upstream(PYTORCH[name]["shape"])}).items():
        if input in case.floats:
            graph.input.append(helper.make_tensor_value_info(input, 1, x.shape))
        else:
            graph.initializer.append(numpy_helper.from_array(x, input))
    return model


def check_case(name, tolerance=1e-4, **options):
    """Errors are relative to the element, or to a tenth of the largest one, taken as at most 1."""
    inputs = CASES[name].floats
    options = {"tiles": 4, "host_fallback": False} | options
    executable = ipuc.compile(model_of(name), loss="loss", gradients=list(inputs), **options)
    feeds = {k: np.broadcast_to(x, executable.replica_axis + x.shape) for k, x in inputs.items()}
    for checked in (False, True):
        results = executable.run(feeds, checked)
        for input, stored in PYTORCH[name]["gradients"].items():
            expected = np.array(stored, float).reshape(inputs[input].shape)
            magnitude = np.abs(np.nan_to_num(expected))
            scale = np.maximum(magnitude, min(magnitude.max(), 1) / 10)
            found = results[f"Gradient___{input}"]
            wrong = ~(np.abs(found - expected) <= tolerance * scale) & np.isfinite(expected)
            expected = np.broadcast_to(expected, found.shape)
            assert not wrong.any(), (input, np.argwhere(wrong), found[wrong], expected[wrong])


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_pytorchs_wherever_that_is_finite(name):
    check_case(name)


OWN_DERIVATIVES = [
    *("Softplus(a)", "Selu(a)", "HardSwish(a)", "PRelu(a, b)", "Clip(a, b)", "GlobalMaxPool(a)"),
    *("norm by Pow", "attention as exported", "quantised, clipped", "Loop", "Scan"),
    'SoftmaxCrossEntropyLoss<reduction="mean", ignore_index=3>(a, b)',
    "p = Softmax(a) q = GatherElements<axis=1>(p, b) y = Log(q)",
]


@pytest.mark.parametrize("name", OWN_DERIVATIVES)
def test_an_own_derivative_holds_with_other_features(name):
    check_case(name, 2e-2, precision="float16")
    check_case(name, ipus=2, replicas=2)


def test_the_table_has_every_differentiable_op_of_the_tiles():
    def has_floats(schema, formals):
        allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
        return any("tensor(float)" in allowed.get(f.type_str, [f.type_str]) for f in formals)

    differentiable = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if schema.name in OPERATORS
        and (
            schema.name in ONNX_RULES
            or schema.has_function
            or schema.has_context_dependent_function
        )
        and has_floats(schema, schema.inputs)
        and has_floats(schema, schema.outputs)
    }
    tested = {node.op_type for name in CASES for node in model_of(name).graph.node}
    assert len(differentiable) > 100
    assert differentiable - tested == set(" ".join(NO_GRADIENT.values()).split())


def test_the_stored_gradients_are_those_of_the_table():
    assert list(PYTORCH) == list(CASES)
