"""Meaning travels in the IR: no location and no name's prefix decides what a program does."""

import re
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from xdsl.dialects.builtin import UNKNOWN_LOC

import ipuc
from ipuc.driver.compiler import lower
from ipuc.driver.files.ir_text import format_module
from ipuc.driver.options.declarations import Options
from ipuc.driver.source import load_module

HEADER = '<ir_version: 10, opset_import: ["": 21]>'


def network(dtype):
    """Four layers with a batch norm, a weight in a branch, and an input that the loss ignores."""
    t = {np.float32: "float", np.float16: "float16"}[dtype]
    model = onnx.parser.parse_model(f"""{HEADER}
    g ({t}[8,16] x, {t}[2] spare) => ({t} loss) {{
        a = MatMul(x, w0)
        b, m, v = BatchNormalization<training_mode=1>(a, scale, shift, mean, variance)
        c = Gelu(b)  d = MatMul(c, w1)  e = Tanh(d)  f = MatMul(e, w2)  p = Softmax(f)
        h = MatMul(p, w3)  q = Mul(h, h)  loss = ReduceMean<keepdims=0>(q) }}""")
    random = np.random.default_rng(0)
    for name in ("w0", "w1", "w2", "w3", "scale", "shift", "mean", "variance"):
        value = random.random((16, 16) if name[0] == "w" else 16).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def strip_locations(module):
    for op in module.walk():
        op.location = UNKNOWN_LOC


@contextmanager
def stripping(_, module):
    strip_locations(module)
    yield
    strip_locations(module)


def program(model, options, *hook):
    """The vertex IR, without the names of nodes that it keeps for messages and the report."""
    module = lower(load_module(model, options), options, "vertex", *hook)["vertex"]
    for op in module.walk():
        op.properties.pop("nodes", None)
    text = format_module(module, locations=False)
    return re.sub(r"(recomputed_nodes|float32_nodes) = #ipu.texts<.*?>", "", text)


@pytest.mark.parametrize(
    ("dtype", "settings", "shows"),
    [
        (
            np.float32,
            {"ipus": 3, "micro_batches": 6, "precision": "float16", "recompute": True},
            ["vertex.ipu_copy", "statistic, untrained", "Optimizer___overflowed"],
        ),
        (
            np.float16,
            {"ipus": 2, "stochastic_rounding": True, "accumulation": 2, "gradients": ["spare"]},
            ['{of = "spare", unreached}', "Optimizer___before___mean"],
        ),
    ],
)
def test_locations_decide_nothing(dtype, settings, shows):
    training = {"loss": "loss", "optimizer": ipuc.Adam(clip_norm=1.0), "frozen": []}
    options = Options.of({"tiles": 4, "replicas": 2} | training | settings)
    expected = program(network(dtype), options)
    assert [word for word in shows if word not in expected] == []
    assert program(network(dtype), options, stripping) == expected


def test_the_weight_of_a_subgraph_needs_no_location():
    model = onnx.parser.parse_model(f"""{HEADER}
    g (float[2] x, bool c) => (float loss) {{
        h = If(c) <then_branch = a () => (float[2] y) <float[2] w = {{2, 3}}> {{ y = Mul(x, w) }},
                   else_branch = b () => (float[2] z) {{ z = Neg(x) }}>
        loss = ReduceSum<keepdims=0>(h) }}""")
    options = Options.of({"tiles": 2, "loss": "loss", "optimizer": ipuc.SGD(0.5), "frozen": []})
    assert program(model, options, stripping) == program(model, options)


def product(*weights, input="x"):
    """The sum of `input` times some weights, which are all ones."""
    nodes = [
        onnx.helper.make_node("Mul", [f"h{n - 1}" if n else input, name], [f"h{n}"])
        for n, name in enumerate(weights)
    ]
    nodes.append(onnx.helper.make_node("ReduceSum", nodes[-1].output, ["loss"], keepdims=0))
    ports = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in ((input, [4]), ("loss", []))
    ]
    ones = [onnx.numpy_helper.from_array(np.ones(4, np.float32), name) for name in weights]
    graph = onnx.helper.make_graph(nodes, "g", *ports, ones)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)])


@pytest.mark.parametrize("name", ["Optimizer___w", "Optimizer___loss_scaling", "Gradient___x"])
@pytest.mark.parametrize("checked", [False, True])
def test_a_weight_may_be_named_like_what_training_adds(name, checked, tmp_path):
    compiled = ipuc.compile(product(name), tiles=2, loss="loss", optimizer=ipuc.SGD(0.5))
    compiled.save(tmp_path / "program.ipux")
    for exe in (compiled, ipuc.load(tmp_path / "program.ipux")):
        exe.run({"x": np.ones(4, np.float32)}, checked=checked)
        np.testing.assert_array_equal(exe.weights()[name], 0.5)
        assert name not in exe.optimizer_state()
        assert exe.report()["trained"] == [name]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (product("w", "Optimizer___steps"), {}),
        (product("w", "Optimizer___velocity___w"), {}),
        (product("w", "Optimizer___loss_scaling"), {"dynamic_loss_scaling": 10}),
        (product("w", "Gradient___w"), {}),
        (product("w", input="Optimizer___learning_rate"), {}),
    ],
)
def test_a_name_that_training_needs_is_refused(model, settings):
    with pytest.raises(ipuc.InvalidInputError, match=r"needs the name '(Optimizer|Gradient)___"):
        ipuc.compile(model, tiles=2, loss="loss", optimizer=ipuc.SGD(0.5, momentum=0.9), **settings)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ('#ipu.ports<buffer "w">', "there is no role 'buffer'"),
        ('#ipu.ports<weight "w" {frozen}>', "no field or mark 'frozen'"),
        ('#ipu.ports<weight "w" {next = "y"}>', "the weight 'w' cannot have 'next'"),
        ('#ipu.ports<gradient "y">', "the gradient 'y' needs 'of'"),
        ('#ipu.ports<state "x", state "x">', "'x' is recorded 2 times"),
        ('#ipu.texts<["x"]>', "ipu.ports must be #ipu.ports"),
    ],
)
def test_a_bad_record_is_refused(record, message, tmp_path):
    (path := tmp_path / "model.mlir").write_text(f"""
    builtin.module attributes {{ipu.ports = {record}}} {{
      %x = ipu.input {{tensor = "x", shape = [2], dtype = "f32"}} : tensor<2xf32>
      ipu.output %x {{tensor = "y"}}
    }}""")
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.compile(path, tiles=2)
