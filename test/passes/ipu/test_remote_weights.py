"""Weights that stay in remote buffers."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.dialects import ipu

from support import assert_same, check_model, make_model, node, normal, reference

SMALL = ipuc.Target(tiles=8, tile_bytes=60_000)
REMOTE = {"target": SMALL, "remote_weights": True}


def language_model():
    """Its tied table alone is larger than the chip."""
    weights = {"table": normal(1201, 128) / 8, "w": normal(128, 128) / 12}
    nodes = [
        node("Gather", "table ids", "h"),
        node("MatMul", "h w", "m"),
        node("Tanh", "m", "t"),
        node("Transpose", "table", "head"),
        node("MatMul", "t head", "y"),
    ]
    inputs = {"ids": np.array([[5, -1, 1200]])}
    return make_model(nodes, inputs, weights=weights), inputs


def loads(executable):
    return executable.report()["host_transfers"]["remote_loads"]


def check_graph(build, inputs, expected):
    module = ModuleOp([])
    graph = ipu.GraphBuilder(InsertPoint.at_end(module.body.block))
    graph.output("y", build(graph, *(graph.input(n, x.shape, x.dtype) for n, x in inputs.items())))
    return check_model(module, inputs, expected={"y": expected}, **REMOTE)


def test_the_refusal_advises_remote_weights():
    with pytest.raises(ipuc.OutOfMemoryError, match="remote_weights=True"):
        ipuc.compile(language_model()[0], target=SMALL)


@pytest.mark.parametrize("ipus", [1, 2])
def test_a_tied_table_is_stored_once_and_read_once(ipus, tmp_path):
    model, inputs = language_model()
    executable = check_model(model, inputs, ipus=ipus, **REMOTE)
    needed = (3 + 128 + 1201) * 128 * 4
    assert needed <= loads(executable)["bytes"] < 1.01 * needed
    executable.save(path := tmp_path / "model.ipux")
    assert path.stat().st_size < 1.2 * needed
    assert_same(ipuc.load(path).run(inputs), reference(model, inputs))


def test_float16_halves_the_loads():
    model, inputs = language_model()
    executable = check_model(model, inputs, 1e-2, precision="float16", **REMOTE)
    assert loads(executable)["bytes"] < 1.01 * (3 + 128 + 1201) * 128 * 2


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("index", [1201, -1202])
def test_an_index_out_of_range_stops_the_run(checked, index):
    executable = ipuc.compile(language_model()[0], **REMOTE)
    with pytest.raises(ipuc.ExecutionError, match=rf"Gather.*{index}.*out of range"):
        executable.run({"ids": np.array([[0, index, 1]])}, checked=checked)


@pytest.mark.parametrize(
    ("op", "operands", "x", "w", "attributes"),
    [
        ("MatMul", "x w", (2, 3, 200), (200, 701), {}),
        ("MatMul", "w x", (200, 3), (701, 200), {}),
        ("MatMul", "x w", (2, 3, 100), (2, 100, 701), {}),
        ("MatMul", "x w", (200,), (200, 701), {}),
        ("Gemm", "x w", (3, 200), (701, 200), {"transB": 1}),
        ("Conv", "x w", (2, 64, 4, 4), (251, 64, 3, 3), {}),
        ("Conv", "x w", (1, 128, 3, 3), (254, 64, 3, 3), {"group": 2, "pads": [1] * 4}),
    ],
)
def test_a_product_larger_than_the_chip(op, operands, x, w, attributes):
    inputs, nodes = {"x": normal(*x)}, [node(op, operands, "y", **attributes)]
    model = make_model(nodes, inputs, weights={"w": normal(*w) / 16})
    assert loads(check_model(model, inputs, **REMOTE))["copies"] > 2


def test_the_retry_makes_smaller_slices():
    """The weight is within the share, but does not fit beside the result."""
    inputs = {"x": normal(24, 64)}
    model = make_model([node("MatMul", "x w", "y")], inputs, weights={"w": normal(64, 1300) / 8})
    assert loads(check_model(model, inputs, memory_share=1, **REMOTE))["copies"] > 1


def test_a_loop_loads_at_each_iteration():
    def value(name, type=TensorProto.FLOAT, shape=(2, 400)):
        return helper.make_tensor_value_info(name, type, shape)

    flags = [value(name, TensorProto.BOOL, ()) for name in ("go", "again")]
    body = helper.make_graph(
        [node("MatMul", "h w", "m"), node("Add", "m b", "next"), node("Identity", "go", "again")],
        "body",
        [value("i", TensorProto.INT64, ()), flags[0], value("h")],
        [flags[1], value("next")],
    )
    inputs = {"x": normal(2, 400)}
    weights = {"w": normal(400, 400) / 20, "b": normal(400), "n": np.array(3)}
    model = make_model([node("Loop", ["n", "", "x"], "y", body=body)], inputs, weights=weights)
    assert loads(check_model(model, inputs, **REMOTE))["bytes"] >= 3 * 401 * 400 * 4


def test_a_lenient_gather_along_columns():
    table, ids = normal(20, 300), np.array([7, -1, 300, 299], np.int32)
    executable = check_graph(
        lambda graph, x: graph.gather(graph.constant(table), x, 1, zero_out_of_range=True),
        {"ids": ids},
        table[:, [7, 0, 0, 299]] * np.array([1, 0, 0, 1], np.float32),
    )
    assert loads(executable)["bytes"] == 4 * 20 * 4


def test_a_dynamic_slice_loads_one_entry():
    stack = normal(5, 300)
    executable = check_graph(
        lambda graph, n: graph.op(
            ipu.DynamicSliceOp, graph.constant(stack), n, axes=[0], sizes=[1]
        ),
        {"n": np.array([3])},
        stack[3:4],
    )
    assert loads(executable)["bytes"] == 300 * 4


def test_a_load_of_many_slots_sees_what_was_stored():
    def build(graph, x, slots):
        item = {"buffer": "weight_0", "shape": (300,), "dtype": x.dtype}
        graph.ops(ipu.RemoteBufferOp, slots=3, **item)
        graph.ops(ipu.RemoteStoreOp, x, slots[1], buffer="weight_0")
        return graph.op(ipu.RemoteLoadOp, slots, **item) + graph.constant(bias)

    x, bias = normal(300), normal(2, 300)
    check_graph(build, {"x": x, "slots": np.array([1, 2])}, np.stack([0 * x, x]) + bias)


def test_weights_that_can_change_are_refused():
    with pytest.raises(ipuc.UnsupportedError, match="can be trained or set"):
        ipuc.compile(language_model()[0], constant_weights=False, **REMOTE)
