"""What the tests share: small ONNX models, and onnxruntime as the source of expected values.

x = normal(2, 3)
model = make_model([node("Relu", "x", "r"), node("Add", "r w", "y")], {"x": x}, w=normal(3))
check_model(model, {"x": x})

check_op("Softmax", x, axis=0)
"""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ipuc

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "examples" / "small_cnn.onnx"
OPSET = 21
RANDOM = np.random.default_rng(0)
"""Seeded anew for each test, by conftest.py."""


def normal(*shape, dtype=np.float32):
    return np.asarray(RANDOM.standard_normal(shape)).astype(dtype)


def _names(names):
    return names.split() if isinstance(names, str) else list(names)


def node(op, inputs, outputs, name=None, **attributes):
    """`inputs` and `outputs` are lists, or names with spaces between. Arrays become tensors."""
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[key] = numpy_helper.from_array(value)
    inputs, outputs = _names(inputs), _names(outputs)
    return helper.make_node(op, inputs, outputs, name or f"{op}_{outputs[0]}", **attributes)


def _input_info(name, example):
    """`example` is an array, or a float32 shape in which a string is an open dimension."""
    if isinstance(example, tuple | list):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, example)
    element = helper.np_dtype_to_tensor_dtype(example.dtype)
    return helper.make_tensor_value_info(name, element, example.shape)


def make_model(nodes, inputs, outputs=None, opset=OPSET, weights=None, **more_weights):
    """A model whose outputs are those of its last node, unless `outputs` names others."""
    weights = (weights or {}) | more_weights
    outputs = _names(outputs or filter(None, nodes[-1].output))
    graph = helper.make_graph(
        nodes,
        "test",
        [_input_info(name, example) for name, example in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    version = max(helper.find_min_ir_version_for(opsets), 4)
    opsets += [helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} - {""}]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
    return onnx.shape_inference.infer_shapes(model)


def reference(model, inputs, outputs=()):
    """What onnxruntime computes for the model's outputs, and for the inner tensors `outputs`."""
    extended = onnx.ModelProto()
    extended.CopyFrom(model)
    declared = {output.name for output in model.graph.output}
    extended.graph.output.extend(onnx.ValueInfoProto(name=n) for n in outputs if n not in declared)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(extended.SerializeToString(), settings)
    names = [output.name for output in extended.graph.output]
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    return dict(zip(names, session.run(names, feeds), strict=True))


def assert_same(actual, expected, tolerance=None):
    """Integers must be equal, and floats within `tolerance` of the largest expected value."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        found = actual[name]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(found, wanted, err_msg=name)
            continue
        share = (1e-5 if wanted.itemsize >= 4 else 1e-2) if tolerance is None else tolerance
        found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=share * largest, err_msg=name)


def assert_each_close(found, exact, share, floor, size=None):
    """Each element's error must be within `share` of its own `size`, plus `floor`.

    The size is the exact value's magnitude. For a sum whose terms may cancel, pass the sum of their
    magnitudes, as that is what its rounding is relative to.
    """
    assert found.shape == exact.shape
    bound = share * (np.abs(exact) if size is None else size) + floor
    wrong = ~(np.abs(found.astype(np.float64) - exact) <= bound)
    assert not wrong.any(), (np.argwhere(wrong), found[wrong], exact[wrong])


def ipus_by_node(report):
    """Returns the IPU on which each node computes."""
    steps = (step for step in report["timeline"] if step["compute"])
    return {report["nodes"][step["node"]]["name"]: step["ipu"] for step in steps}


def check_model(model, inputs, tolerance=None, expected=None, **options):
    """Compiles for the tiles alone, and compares the fast and the checked run with onnxruntime."""
    if expected is None:
        expected = reference(model, inputs, options.get("outputs", ()))
    executable = ipuc.compile(model, **{"host_fallback": False} | options)
    for checked in (False, True):
        assert_same(executable.run(inputs, checked=checked), expected, tolerance)
    return executable


def check_op(
    op, *operands, constants=(), results=1, opset=OPSET, tolerance=None, options=None, **attributes
):
    """`check_model` for one node. None is an absent operand; `constants` lists initializers."""
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    inputs = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    weights = {names[position]: inputs.pop(names[position]) for position in constants}
    nodes = [node(op, names, [f"y{i}" for i in range(results)], **attributes)]
    model = make_model(nodes, inputs, opset=opset, weights=weights)
    return check_model(model, inputs, tolerance, **(options or {}))
