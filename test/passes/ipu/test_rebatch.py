"""A rebatched model gives each sample what onnxruntime gives for that sample alone."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import ipuc
from ipuc.dialects import ipu
from ipuc.errors import CompileWarning
from ipuc.passes.ipu.support.batch_rules import rule_for

from support import DEMO, RANDOM, assert_same, check_model, cli, make_model, node, normal, reference

pytestmark = pytest.mark.filterwarnings("ignore:the model is fixed at batch 1")
BATCH = 3
"""Many axes below have this extent too, so that a batch on the wrong axis would still broadcast."""


def ints(*values):
    return np.array(values, np.int64)


def for_one_sample(nodes, batched, shared=None, outputs=None, **weights):
    inputs = {name: x[:1] for name, x in batched.items()} | (shared or {})
    return make_model(nodes, inputs, outputs, **weights)


def sample_by_sample(model, batched, shared=None, outputs=()):
    count = len(next(iter(batched.values())))
    samples = ({name: x[i : i + 1] for name, x in batched.items()} for i in range(count))
    runs = [reference(model, sample | (shared or {}), outputs) for sample in samples]
    return {
        name: (np.concatenate if first.shape[:1] == (1,) else np.stack)([run[name] for run in runs])
        for name, first in runs[0].items()
    }


def check_rebatched(nodes, batched, shared=None, options=None, tolerance=None, **weights):
    """Checks the result of every node. The model's own output is a copy of its first input."""
    inner = [name for each in nodes for name in each.output if name]
    nodes = [*nodes, node("Identity", [next(iter(batched))], "copy")]
    model = for_one_sample(nodes, batched, shared, **weights)
    expected = sample_by_sample(model, batched, shared, inner)
    shapes = {name: x.shape for name, x in batched.items()}
    options = {"shapes": shapes, "outputs": inner, "tiles": 8} | (options or {})
    return check_model(model, batched | (shared or {}), tolerance, expected, **options)


def subgraph(nodes, inputs, outputs):
    infos = [helper.make_tensor_value_info(name, *type) for name, type in inputs.items()]
    return helper.make_graph(nodes, "body", infos, [onnx.ValueInfoProto(name=n) for n in outputs])


def test_ops_along_the_batch_axis_see_one_sample():
    nodes = [
        node("Softmax", "x", "softmax", axis=0),
        node("ReduceSum", "x zero", "sum", keepdims=0),
        node("ReduceMean", "x", "mean"),
        node("ArgMax", "x", "argmax", axis=0),
        node("CumSum", "x first", "running"),
        node("Concat", "x c x", "joined", axis=0),
        node("Softmax", "joined", "across", axis=0),
        node("TopK", "joined two", "top at", axis=0),
        node("Slice", "joined last before zero last", "reversed"),
        node("Slice", "joined zero one zero", "head"),
        node("Gather", "x first", "picked"),
        node("Gather", "joined order", "shuffled"),
        node("Transpose", "x", "moved", perm=[1, 0, 2]),
        node("Squeeze", "x zero", "squeezed"),
        node("Pad", "x pads", "padded"),
        node("Expand", "x cube", "expanded"),
        node("Add", "x full", "spread"),
        node("Tile", "x cube", "tiled"),
    ]
    numbers = {
        "zero": ints(0),
        "one": ints(1),
        "two": ints(2),
        "last": ints(-1),
        "before": ints(-9),
    }
    numbers |= {"first": np.int64(0), "order": ints(2, 0, 1), "pads": ints(1, 0, 1, 1, 0, 0)}
    weights = {"c": normal(1, 3, 3), "full": normal(3, 3, 3), "cube": ints(3, 3, 3)}
    check_rebatched(nodes, {"x": normal(BATCH, 3, 3)}, **numbers, **weights)


def test_ops_along_other_axes_and_computed_shapes():
    nodes = [
        node("Reshape", "x row", "flat"),
        node("Shape", "x", "shape"),
        node("Reshape", "flat shape", "restored"),
        node("Size", "x", "size"),
        node("Cast", "size", "count", to=1),
        node("Div", "x count", "scaled"),
        node("Concat", "x c", "joined", axis=1),
        node("TopK", "x two", "top at"),
        node("CumSum", "x axis", "running", reverse=1),
        node("Pad", "x pads", "padded", mode="reflect"),
        node("Transpose", "x", "moved", perm=[0, 2, 1]),
        node("ReduceMax", "x two", "largest"),
        node("Mul", "x vector", "product"),
        node("Where", "mask x vector", "chosen"),
        node("Slice", "x two two two", "empty"),
    ]
    weights = {"row": ints(1, -1), "two": ints(2), "axis": np.int64(1), "c": normal(1, 2, 3)}
    batched = {"x": normal(BATCH, 3, 3), "mask": normal(BATCH) > 0}
    check_rebatched(nodes, batched, {"vector": normal(3)}, pads=ints(0, 1, 0, 0, 0, 2), **weights)


def test_statistics_of_the_whole_tensor_are_those_of_one_sample():
    nodes = [
        node("BatchNormalization", "x g b b g", "y mean variance", training_mode=1),
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("InstanceNormalization", "x g b", "instance"),
        node("LayerNormalization", "x w", "layer", axis=0),
    ]
    x = normal(BATCH, 3, 4) * np.float32([1, 10, 100])[:, None, None]
    check_rebatched(nodes, {"x": x}, g=normal(3) ** 2, b=normal(3), w=normal(1, 3, 4))


def test_products_with_the_batch_on_either_side():
    nodes = [
        node("Squeeze", "x zero", "m"),
        node("MatMul", "m w", "right"),
        node("MatMul", "w m", "left"),
        node("MatMul", "m m", "both"),
        node("MatMul", "x stack", "stacked"),
        node("MatMul", "stack m", "stacked_left"),
        node("MatMul", "v x", "vector"),
        node("Reshape", "image pair", "images"),
        node("Conv", "images kernels", "features", pads=[1, 1, 1, 1]),
        node("MaxPool", "features", "pooled where", kernel_shape=[2, 2]),
        node("Reshape", "image own", "filters"),
        node("Conv", "images filters", "correlated", group=2),
        node("Conv", "kernels images", "filtered", pads=[1, 1, 1, 1]),
        node("ConvTranspose", "features kernels", "grown", strides=[2, 2]),
    ]
    weights = {"w": normal(3, 3), "stack": normal(3, 3, 3), "kernels": normal(3, 2, 2, 2)}
    shapes = {"zero": ints(0), "pair": ints(2, 2, 3, 3), "own": ints(6, 1, 3, 2)}
    batched = {"x": normal(BATCH, 3, 3), "image": normal(BATCH, 4, 3, 3)}
    check_rebatched(nodes, batched, v=normal(3), **weights, **shapes)


def test_gathers_and_scatters_with_the_batch_in_any_operand():
    nodes = [node("Gather", "table i", "rows"), node("Gather", "table i", "columns", axis=1)]
    for data in ("x", "table"):
        for index in ("i", "j"):
            for axis in (1, 2):
                name = f"{data}_{index}_{axis}"
                nodes += [
                    node("Gather", [data, index], f"g_{name}", axis=axis),
                    node("GatherElements", [data, index], f"e_{name}", axis=axis),
                    node("ScatterElements", [data, index, "x"], name, axis=axis, reduction="add"),
                ]
    nodes += [node("ScatterND", "x places u", "written")]
    i = RANDOM.integers(-3, 3, (BATCH, 3, 3))
    batched = {"x": normal(BATCH, 3, 3), "i": i, "u": normal(BATCH, 3)}
    check_rebatched(nodes, batched, {"j": i[:1, ::-1]}, table=normal(3, 3, 3), places=ints([0, 2]))


def test_packed_weights_that_are_shared_or_come_with_each_sample():
    sizes = {"domain": "com.microsoft", "K": 16, "N": 3, "bits": 4, "block_size": 16}
    nodes = [node("Reshape", "packed blocks", "own")]
    nodes += [node("MatMulNBits", ["x", w, "scales"], f"by_{w}", **sizes) for w in ("w", "own")]
    packed = RANDOM.integers(0, 256, (BATCH, 24)).astype(np.uint8)
    weights = {"w": packed[0].reshape(3, 1, 8), "scales": normal(3), "blocks": ints(3, 1, 8)}
    check_rebatched(nodes, {"x": normal(BATCH, 16), "packed": packed}, **weights)


def test_a_fixed_input_is_shared():
    model = make_model([node("Add", "x s", "y")], {"x": (1, 4), "s": (1, 4)})
    batched, fixed = {"x": normal(BATCH, 4)}, {"s": normal(1, 4)}
    expected = sample_by_sample(model, batched, fixed)
    check_model(model, batched, None, expected, dims={"batch": BATCH}, values=fixed, tiles=2)


def test_loops_and_branches_that_all_samples_take_alike():
    scalar, row = (onnx.TensorProto.INT64, ()), (onnx.TensorProto.FLOAT, (1, 3))
    # The batch reaches `a` only in the second iteration, and never reaches `n`.
    steps = [node("Identity", "go", "on"), node("Add", "b c", "a2"), node("Mul", "a x", "b2")]
    steps += [node("Add", "n c", "n2"), node("Neg", "a", "seen")]
    arguments = {"i": scalar, "go": (onnx.TensorProto.BOOL, ()), "a": row, "b": row, "n": row}
    body = subgraph(steps, arguments, ["on", "a2", "b2", "n2", "seen"])
    then = subgraph([node("Add", "x a3", "t")], {}, ["t"])
    otherwise = subgraph([node("Neg", "c", "o")], {}, ["o"])
    nodes = [
        node("Loop", ["three", "", "c", "c", "c"], "a3 b3 n3 history", body=body),
        node("If", "yes", "taken", then_branch=then, else_branch=otherwise),
        node("If", "no", "other", then_branch=then, else_branch=otherwise),
        node("Transpose", "sequence", "steps", perm=[1, 0, 2]),
        node("LSTM", "steps w r", "states h cell", hidden_size=3),
    ]
    weights = {
        "c": normal(1, 3),
        "three": np.int64(3),
        "w": normal(1, 12, 2),
        "r": normal(1, 12, 3),
    }
    batched = {"x": normal(BATCH, 3), "sequence": normal(BATCH, 4, 2)}
    check_rebatched(nodes, batched, {"yes": np.array(True), "no": np.array(False)}, **weights)


def attention(batch):
    """A layer as exporters write it, with the batch merged into the rows and into the heads."""
    nodes = [
        node("Gather", "table ids", "embedded"),
        node("Reshape", "embedded rows", "x"),
        node("Gemm", "x w b", "projected"),
        node("Reshape", "projected split", "apart"),
        node("Transpose", "apart", "by_head", perm=[0, 2, 1, 3]),
        node("Reshape", "by_head heads", "q"),
        node("Transpose", "q", "k", perm=[0, 2, 1]),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares q", "mixed"),
        node("Reshape", "mixed whole", "merged"),
        node("LayerNormalization", "merged b", "y"),
    ]
    shapes = {"rows": ints(batch * 6, 16), "split": ints(batch, 6, 2, 8)}
    shapes |= {"heads": ints(batch * 2, 6, 8), "whole": ints(batch, 6, 16)}
    draw = np.random.default_rng(0).standard_normal
    weights = {"table": (20, 16), "w": (16, 16), "b": (16,)}
    weights = {name: draw(shape, np.float32) / 3 for name, shape in weights.items()}
    return make_model(nodes, {"ids": np.zeros((batch, 6), np.int64)}, **shapes, **weights)


def cnn(batch):
    model = onnx.load(DEMO)
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = batch
    return model


@pytest.mark.parametrize("export", [attention, cnn])
def test_it_costs_what_an_export_at_that_batch_does(export):
    found = ipuc.compile(export(1), dims={"batch": 4}, tiles=16).report()
    wanted = ipuc.compile(export(4), tiles=16).report()
    assert found["work"]["macs"] == wanted["work"]["macs"]
    assert found["memory"]["always_live_bytes"] == wanted["memory"]["always_live_bytes"]
    assert found["cycles"]["total"] == pytest.approx(wanted["cycles"]["total"], rel=0.05)
    assert (len(found["rebatched_inputs"]), wanted["rebatched_inputs"]) == (1, [])


@pytest.mark.parametrize(
    "options",
    [{"precision": "float16"}, {"ipus": 2}, {"remote_weights": True}, {"constant_weights": False}],
    ids=str,
)
def test_with_other_options_and_saved(options, tmp_path):
    model, inputs = attention(1), {"ids": RANDOM.integers(0, 20, (BATCH, 6))}
    expected, tolerance = sample_by_sample(model, inputs), 1e-2 if "precision" in options else None
    exe = check_model(model, inputs, tolerance, expected, dims={"batch": BATCH}, tiles=4, **options)
    assert exe.to_onnx() == model
    exe.save(tmp_path / "a.ipux")
    loaded = ipuc.load(tmp_path / "a.ipux")
    assert_same(loaded.run(inputs), expected, tolerance)
    assert loaded.report()["rebatched_inputs"] == ["ids"]


def test_it_warns_and_counts_the_samples_beside_a_shared_input():
    model = make_model([node("Add", "x s", "y")], {"x": (1, 4), "s": (4,)})
    with pytest.warns(CompileWarning, match="rebatched to 8: each sample of 'x'.* share 's'"):
        exe = ipuc.compile(model, dims={"batch": 8}, tiles=2)
    assert exe.report()["time"]["batch"] == 8
    assert ipuc.compile(model, dims={"batch": 1}, tiles=2).report()["rebatched_inputs"] == []


def test_each_sample_draws_its_own_random_numbers():
    nodes = [node("RandomUniform", "", "noise", shape=[1, 64]), node("Add", "x noise", "y")]
    exe = ipuc.compile(make_model(nodes, {"x": (1, 64)}), dims={"batch": 2}, tiles=2)
    first, second = exe.run({"x": np.zeros((2, 64), np.float32)})["y"]
    assert (first != second).all()


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(attention(1), "m.onnx")
    np.savez("ids.npz", ids=RANDOM.integers(0, 20, (BATCH, 6)))
    np.savez("pair.npz", ids=RANDOM.integers(0, 20, (2, BATCH, 6)))
    small = ("--tiles", "4")
    for flags in (
        ("-i", "ids.npz", "--shape", "ids=3x6", "--output-tensor", "scores"),
        ("-i", "pair.npz", "--dim", "batch=3", "--replicas", "2"),
    ):
        assert "y agrees with" in cli.ipuc("run", "m.onnx", *small, *flags, "--compare").stdout
    expected = sample_by_sample(attention(1), dict(np.load("ids.npz")))
    for phase in ("onnx", "ipu", "vertex"):
        cli.ipuc("compile", "m.onnx", *small, "--dim", "batch=3", "--emit", phase, "-o", "a.mlir")
        cli.ipuc("run", "a.mlir", "-i", "ids.npz", "-o", f"{phase}.npz")
        assert_same(dict(np.load(Path(f"{phase}.npz"))), expected)
    assert "rebatched from 1" in cli.ipuc("report", "m.onnx", *small, "--dim", "batch=2").stdout
    pair = cli.ipuc("report", "m.onnx", *small, "--dim", "batch=2", "--against", "m.onnx", "--json")
    assert [report["time"]["batch"] for report in json.loads(pair.stdout)] == [2, 2]
    sweep = ("--sweep", "batch=1,4", "--shape", "ids=1x6", "--json")
    one, four = json.loads(cli.ipuc("report", "m.onnx", *small, *sweep).stdout)
    assert four["samples_per_second"] > one["samples_per_second"]


def branch_on_the_data():
    then, otherwise = (subgraph([node(op, "x", op)], {}, [op]) for op in ("Abs", "Neg"))
    choice = node("If", "c", "y", "culprit", then_branch=then, else_branch=otherwise)
    return [node("ReduceSum", "x", "s"), node("Cast", "s", "c", to=9), choice]


def loop_on_the_data():
    types = onnx.TensorProto
    arguments = {"i": (types.INT64, ()), "go": (types.BOOL, ()), "a": (types.FLOAT, (1, 4))}
    body = subgraph([node("Identity", "go", "on"), node("Neg", "a", "b")], arguments, ["on", "b"])
    count = [node("ReduceSum", "x", "s", keepdims=0), node("Cast", "s", "n", to=7)]
    return [*count, node("Loop", ["n", "", "x"], "y", "culprit", body=body)]


@pytest.mark.parametrize(
    ("nodes", "options", "cause"),
    [
        ([node("Squeeze", "x", "s", "culprit"), node("Relu", "s", "y")], {}, "no first axis"),
        ([node("Relu", "x", "r"), node("Concat", "r x", "y", "culprit", axis=0)], {}, "no first"),
        ([node("ReduceSum", "x", "y", "culprit", keepdims=0)], {}, "no first axis"),
        ([node("Shape", "x", "y", "culprit")], {}, "no first axis"),
        ([node("Relu", "x", "y", "culprit")], {"host_nodes": ["culprit"]}, "on the host"),
        (branch_on_the_data(), {}, "its own branch"),
        (loop_on_the_data(), {}, "end the loop"),
    ],
)
def test_a_refusal_names_the_node_and_how_to_export(nodes, options, cause):
    with pytest.raises(ipuc.UnsupportedError, match=f"'culprit'.*{cause}.*dynamic_shapes"):
        ipuc.compile(make_model(nodes, {"x": (1, 4)}), shapes={"x": (4, 4)}, tiles=2, **options)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([(2, 4), (2, 4)], {"dims": {"batch": 4}}, "fixed at 2.*dynamic_axes"),
        ([(2, 4), (2, 4)], {"shapes": {"a": (4, 4)}}, "fixed at 2.*dynamic_axes"),
        ([(1, 4), (5, 1, 4)], {"dims": {"batch": 4}}, "'b' may have its batch on axis 1"),
        ([(1, 4), ("n", 4)], {"shapes": {"a": (4, 4), "b": (4, 4)}}, "fixed at 1"),
        ([(1, 4), (1, 4)], {"shapes": {"a": (2, 4), "b": (3, 4)}}, "2 for 'a', 3 for 'b'"),
        ([(1, 4), (4,)], {"dims": {"batch": 2}, "shapes": {"a": (3, 4)}}, "contradicts"),
        ([(1, 4), (1, 4)], {"shapes": {"a": (2, 5)}}, "axis 1 is fixed at 4"),
        ([(1, 4), (1, 4)], {"dims": {"batch": 0}}, "batch of 0"),
        ([(1, 1), (1, 1)], {"dims": {"batch": 2}, "loss": "y"}, "training.*accumulation=2"),
        (
            [(1, 4), (1, 4)],
            {"dims": {"batch": 2}, "pipeline": ipuc.pipeline().without("ipu-rebatch")},
            "not been through ipu-rebatch",
        ),
    ],
)
def test_requests_that_are_refused(inputs, options, message):
    model = make_model([node("Add", "a b", "y")], dict(zip("ab", inputs, strict=True)))
    with pytest.raises(ipuc.Error, match=message):
        ipuc.compile(model, tiles=2, **options)


def test_each_pure_core_op_that_reads_a_tensor_has_a_rule():
    pure = [op for op in ipu.IPU.operations if issubclass(op, ipu.PureOp)]
    readers = [op for op in pure if op.get_irdl_definition().operands]
    lacking = [op for op in readers if rule_for(op) is None and not issubclass(op, ipu.MarkerOp)]
    assert lacking == []


def test_a_packed_product_takes_more_rows(tmp_path):
    codes, x = np.arange(24).reshape(2, 3, 1, 4) % 7, normal(BATCH, 2, 1, 4)
    (path := tmp_path / "packed.mlir").write_text(f"""
        %x = ipu.input {{tensor = "x", shape = [1, 2, 1, 4], dtype = "f32"}}
            attributes {{ipu.batch = #ipu.int<{BATCH}>}} : tensor<1x2x1x4xf32>
        %rows = ipu.reshape %x {{shape = [2, 1, 4]}} : tensor<2x1x4xf32>
        %c = ipu.constant {{value = dense<2x3x1x4xi8, {codes.ravel().tolist()}>}}
            : tensor<2x3x1x4xi8>
        %s = ipu.constant {{value = dense<2x3x1x1xf32, 0.5>}} : tensor<2x3x1x1xf32>
        %y = ipu.packed_matmul %rows, %c, %s {{codes = "int8", zero = 0}} : tensor<2x1x3xf32>
        %z = ipu.reshape %y {{shape = [1, 2, 3]}} : tensor<1x2x3xf32>
        ipu.output %z {{tensor = "z"}}
    """)
    expected = np.einsum("bgk,gnk->bgn", x[:, :, 0], codes[:, :, 0] / 2)
    found = ipuc.compile(path, tiles=4).run({"x": x})["z"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
