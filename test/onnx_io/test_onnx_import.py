"""The importer: old opsets keep their meaning, and malformed models get clear errors."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from generate_onnx_dialect import generate
from onnx import helper, numpy_helper
from xdsl.context import Context

import ipuc
from ipuc.dialects import onnx as dialect
from ipuc.dialects.module import node_of
from ipuc.dialects.types import spec_of
from ipuc.dialects.verify import verify_module
from ipuc.errors import Error, UnsupportedError
from ipuc.evaluator import evaluate
from ipuc.onnx_io import import_model
from ipuc.onnx_io.files import read_whole_model
from ipuc.passes.onnx.fold import OnnxFold
from ipuc.passes.onnx.freeze_parameters import OnnxFreezeParameters

import support

X = np.random.default_rng(0).normal(size=(2, 4, 3, 5)).astype(np.float32)


def model_of(body, opset=21, functions=""):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "my": 1]>'
        f"g (float[2,4,3,5] x) => (y) {{ {body} }} {functions}"
    )


def folded(source, **options):
    module = import_model(source, **options)
    OnnxFreezeParameters().apply(Context(), module)
    OnnxFold().apply(Context(), module)
    verify_module(module)
    return module


def run(source):
    values = {}
    for op in folded(source).ops:
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, dialect.OutputOp):
            assert spec_of(op.value).shape == operands[0].shape
            return operands[0]
        results = [X] if isinstance(op, dialect.InputOp) else evaluate(op, operands)
        values.update(zip(op.results, results, strict=True))


def constant(name, *values, type="float"):
    return f"{name} = Constant <value = {type}[{len(values)}] {{{str(list(values))[1:-1]}}}> () "


def test_the_generated_ops_are_current():
    assert Path(dialect.ops.__file__).read_text() == generate()


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 3> (x)"),
        (11, "y = Hardmax <axis = -2> (x)"),
        (9, "y = Clip <max = 0.25> (x)"),
        (9, "y = Pad <pads = [0,0,1,0,0,0,0,2], value = 3.0> (x)"),
        (9, "y = Slice <starts = [1], ends = [-1], axes = [3]> (x)"),
        (11, "a, y = Split <axis = 1, split = [1, 3]> (x)"),
        (13, "a, y = Split <axis = 1> (x)"),
        (11, "a = Unsqueeze <axes = [0, 5]> (x) y = Squeeze <axes = [0]> (a)"),
        (17, "y = ReduceMean <axes = [1, -1], keepdims = 0> (x)"),
        (9, "y, i = TopK <k = 2> (x)"),
        (10, "y = Dropout <ratio = 0.3> (x)"),
        (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)"),
        (10, constant("s", 1, 1, 3, 0.6) + "y = Resize(x, s)"),
        (10, constant("s", 1, 1, 2, 2) + 'y = Resize <mode = "linear"> (x, s)'),
        (17, "a = ReduceSum(x) b = ReduceMax <axes = [3]> (x) y = DFT(b)"),
        (16, "g = ReduceMax <axes = [3]> (x) h = Concat <axis = 3> (g, g) y = GridSample(x, h)"),
        (18, constant("s", 2, 3) + "y = GroupNormalization <num_groups = 2> (x, s, s)"),
        (9, constant("s", 1, 2, 3, 4) + "y = BatchNormalization(x, s, s, s, s)"),
        (17, "n = Constant <value_int = 8> () y = HammingWindow(n)"),
        (
            13,
            constant("s", -9, type="int64")
            + constant("e", -99, type="int64")
            + constant("back", -1, type="int64")
            + "y = Slice(x, s, e, back, back)",
        ),
    ],
)
def test_an_old_opset_agrees_with_onnxruntime(opset, body):
    model = model_of(body, opset)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(run(model), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_legacy_broadcast_starts_at_its_axis():
    model = model_of(constant("b", 1, 2, 3, 4) + "y = Add <broadcast = 1, axis = 1> (x, b)", 6)
    np.testing.assert_array_equal(run(model), X + np.float32([1, 2, 3, 4]).reshape(4, 1, 1))


def test_an_old_softmax_over_the_last_axis_stays_one_op():
    module = folded(model_of("y = Softmax <axis = 3> (x)", 11))
    assert [op.name for op in module.ops] == ["onnx.input", "onnx.Softmax", "onnx.output"]


def test_scan_8_keeps_its_batch_axis():
    body = "b (float[5] s, float[5] e) => (t, u) { t = Add(s, e) u = Neg(t) }"
    model = model_of(
        "s = ReduceSum <axes = [1, 2], keepdims = 0> (x) e = ReduceSum <axes = [2], keepdims = 0>"
        f'(x) t, y = Scan <num_scan_inputs = 1, body = {body}> ("", s, e)',
        8,
    )
    assert spec_of(folded(model).body.block.last_op.value).shape == (2, 4, 5)


def test_a_local_function_is_inlined_under_its_callers_name():
    function = """<domain: "my", opset_import: ["": 21]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    model = model_of("y = my.Leak <slope = 0.5> (x)", functions=function)
    np.testing.assert_array_equal(run(model), np.maximum(X, X / 2))
    assert node_of(list(folded(model).ops)[1])[:2] == ("y", "Leak")


def test_an_unsorted_graph_is_read_and_left_unchanged():
    model = model_of("y = Neg(a) a = Abs(x)")
    before = model.SerializeToString()
    np.testing.assert_array_equal(run(model), -abs(X))
    assert model.SerializeToString() == before


def test_an_unknown_op_leaves_what_follows_untyped():
    module = folded(model_of("a = my.Odd <k = 2> (x) y = Relu(a)"), outputs=["a"])
    _, custom, relu, _, extra = module.ops
    assert (custom.op_type.data, custom.attrs.data["k"].data) == ("Odd", 2)
    assert relu.Y.type == dialect.UNKNOWN
    assert extra.value is custom.outputs[0]


def test_a_sparse_initializer_is_made_dense():
    model = model_of("y = Identity(w)")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    indices = numpy_helper.from_array(np.int64([1, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    np.testing.assert_array_equal(run(model), [[0, 5], [7, 0]])


WEIGHT = np.arange(40_000, dtype=np.float32).reshape(200, 200)


def save_weighted(path, **options):
    model = model_of("y = Identity(w)")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    onnx.save(model, path, **options)
    return path


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_are_read_through_links(tmp_path, external):
    (tmp_path / "links").mkdir()
    save_weighted(tmp_path / "m.onnx", save_as_external_data=external, location="w.bin")
    for name in ("m.onnx", "w.bin"):
        (tmp_path / "links" / name).symlink_to(tmp_path / name)
    for path in (tmp_path / "m.onnx", tmp_path / "links" / "m.onnx"):
        np.testing.assert_array_equal(run(path), WEIGHT)


@pytest.mark.parametrize(
    ("location", "message"),
    [("gone.bin", "is missing"), ("../w.bin", "outside the model's folder"), ("cut", "has only 3")],
)
def test_bad_external_data_is_an_error(tmp_path, location, message):
    path = save_weighted(tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (folder := tmp_path / "inner").mkdir()
    (folder / "cut").write_bytes(b"abc")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(Error, match=message):
        import_model(folder / "m.onnx")


def save_with_entries(folder, weight, **entries):
    """Saves a model whose weight lies in the middle of a file, with no length stated."""
    model, tensor = model_of("y = Identity(w)"), numpy_helper.from_array(weight, "w")
    (folder / "w.bin").write_bytes(b"head" + tensor.raw_data + b"the next tensor")
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": "w.bin", "offset": "4", **entries}.items():
        tensor.external_data.add(key=key, value=value)
    model.graph.initializer.append(tensor)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("element", ["FLOAT", "DOUBLE", "BOOL", "INT4", "UINT2", "FLOAT4E2M1"])
def test_external_data_needs_no_length(tmp_path, element):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element))
    weight = np.array([1, 0, 3, 2, 1], np.float32).astype(dtype)
    path = save_with_entries(tmp_path, weight)
    np.testing.assert_array_equal(run(path), weight, strict=True)
    assert read_whole_model(path).graph.initializer[0].raw_data == (
        numpy_helper.from_array(weight).raw_data
    )


@pytest.mark.parametrize("covered", [b"head%bthe next tensor", b"%b"])
def test_the_checksum_of_external_data_is_verified(tmp_path, covered):
    checksum = hashlib.sha1(covered % WEIGHT.tobytes()).hexdigest().upper()
    np.testing.assert_array_equal(
        run(save_with_entries(tmp_path, WEIGHT, checksum=checksum)), WEIGHT
    )
    damaged = save_with_entries(tmp_path, WEIGHT + 1, checksum=checksum)
    for read in (import_model, read_whole_model):
        with pytest.raises(Error, match=r"checksum of 'w\.bin'"):
            read(damaged)


@pytest.mark.parametrize("domain", [None, "", "ai.onnx", "ai.onnx.ml"])
def test_a_version_that_is_too_new_is_refused(domain):
    model = model_of("y = Relu(x)")
    if domain is None:
        model.ir_version = onnx.IR_VERSION + 1
    else:
        newest = onnx.defs.onnx_ml_opset_version if "ml" in domain else onnx.defs.onnx_opset_version
        model.opset_import.add(domain=domain, version=newest() + 1)
    with pytest.raises(UnsupportedError, match=r"(IR version|opset) \d+, which is newer"):
        import_model(model)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html>", "not an ONNX model"),
        (model_of("y = Relu(x)").SerializeToString()[:30], "cut short"),
    ],
)
def test_a_file_that_is_no_model_is_an_error(tmp_path, data, message):
    (path := tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(Error, match=message):
        import_model(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(a) a = Relu(b) b = Relu(a)", "cycle through node 'a'"),
        ("y = Add(x, z)", r"node 'y' \(Add\): the tensor 'z' is not defined"),
        ("y = Relu(x) y = Abs(x)", "'y' is defined twice"),
        ("y = Relu <slope = 1> (x)", "unknown attribute 'slope'"),
        ("y = Softmax <axis = 1.0> (x)", "'axis' must be INT, not FLOAT"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Add(x)", "the input 'B' is missing"),
        ("a = Relu(x)", "no tensor 'y'"),
        ("y = MatMul(x, x)", r"node 'y' \(MatMul\): .*tensor<2x4x3x5xf32>"),
    ],
)
def test_a_malformed_graph_is_an_error(body, message):
    with pytest.raises(Error, match=message):
        folded(model_of(body))


def test_one_of_two_equal_integer_constants_can_be_named():
    inputs, values = {"x": np.zeros((2, 3), np.float32)}, {"a": [3, 2], "b": [6], "c": [3, 2]}
    nodes = []
    for name, value in values.items():
        tensor = numpy_helper.from_array(np.array(value, np.int64))
        nodes.append(support.node("Constant", "", name, name=name, value=tensor))
        nodes.append(support.node("Reshape", f"x {name}", f"y{name}"))
    model = support.make_model(nodes, inputs, [f"y{name}" for name in values])
    for host_nodes in (None, ["c"]):
        outputs = ipuc.compile(model, host_nodes=host_nodes).run(inputs)
        assert [list(outputs[f"y{name}"].shape) for name in values] == list(values.values())
