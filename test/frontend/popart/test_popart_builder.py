"""`popart.Builder` writes ordinary ONNX, with PopART's ids, signatures and result types."""

import inspect

import numpy as np
import onnx
import onnxruntime
import pytest

from ipuc import Error, popart

OPSET_11 = {"ai.onnx": 11, "ai.graphcore": 1}


def floats(builder, *shapes):
    return [builder.addInputTensor(popart.TensorInfo("FLOAT", shape)) for shape in shapes]


def nodes(builder):
    return onnx.load_from_string(builder.getModelProto()).graph.node


def test_onnxruntime_runs_a_built_model():
    builder = popart.Builder()
    weights = np.arange(6, dtype=np.float32).reshape(2, 3).T
    (x,) = floats(builder, [4])
    rows = builder.reshape_const(builder.aiOnnx, [x], [2, 2])
    product = builder.aiOnnx.gemm(
        [rows, builder.addInitializedInputTensor(weights), builder.aiOnnx.constant(np.float32(1))],
        transB=1,
    )
    builder.addOutputTensor(builder.aiOnnx.clip([product], 9, 4))
    data = np.float32([1, 0, 1, 2])
    (result,) = onnxruntime.InferenceSession(builder.getModelProto()).run(None, {x: data})
    np.testing.assert_array_equal(result, np.clip(data.reshape(2, 2) @ weights.T + 1, 4, 9))
    assert builder.getTensorShape(product) == [2, 3]


@pytest.mark.parametrize("version", range(6, 12))
def test_every_method_has_a_signature(version):
    opset = getattr(popart.Builder(), f"aiOnnxOpset{version}")
    for name in set(dir(opset)) - {"version"}:
        assert list(inspect.signature(getattr(opset, name)).parameters)[-1] in (
            "debugContext",
            "name",
        )
    assert hasattr(opset, "round") == (version == 11)


@pytest.mark.parametrize(
    ("version", "name", "parameters"),
    [
        (10, "conv", "args dilations group kernel_shape pads strides debugContext"),
        (10, "split", "args num_outputs axis split debugContext"),
        (9, "slice", "args ends starts axes debugContext"),
        (10, "randomuniform", "shape dtype high low seed debugContext"),
        (10, "logical_if", "args num_outputs else_branch then_branch name"),
        (11, "constant", "value is_value_sparse debugContext"),
    ],
)
def test_parameter_order(version, name, parameters):
    method = getattr(getattr(popart.Builder(), f"aiOnnxOpset{version}"), name)
    assert list(inspect.signature(method).parameters) == parameters.split()


def test_ids():
    builder = popart.Builder()
    x, y = floats(builder, [2], [2])
    sums = [builder.aiOnnx.add([x, y], "named") for _ in range(2)]
    with builder.nameScope("a"), builder.nameScope("b"):
        scoped = builder.aiOnnx.split([x], 2)
    assert [x, y, *sums] == ["input", "input/1", "Add:0", "Add:0/1"]
    assert scoped == ["a/b/Split:0", "a/b/Split:1"]
    siblings = [builder.createSubgraphBuilder().addUntypedInputTensor() for _ in range(2)]
    assert siblings == ["input/2", "input/2"]
    assert builder.addInputTensor("INT32", []) == "input/3"
    assert builder.addInputTensor("INT32", [], "label") == "label"


def test_the_first_access_chooses_the_opset():
    builder = popart.Builder()
    assert builder.aiOnnxOpset9.version == builder.aiOnnx.version == 9
    with pytest.raises(RuntimeError, match="already defined as 9"):
        _ = builder.aiOnnxOpset11
    assert builder.createSubgraphBuilder().aiOnnx.version == 10


def test_result_types_depart_from_onnx():
    builder = popart.Builder()
    ops = builder.aiOnnx
    x, w = floats(builder, [1, 1, 2, 2], [1, 3, 2, 2])
    extents = builder.addInitializedInputTensor(np.int32([2, 5]))
    expected = {
        ops.argmax([x], 1, 0): ([1, 2, 2], "int32"),
        ops.concat([x, x], -1): ([1, 1, 2, 4], "float32"),
        ops.constantofshape([extents], np.float16([1])): ([2, 5], "float16"),
        ops.convtranspose([x, w], output_shape=[1, 3, 1, 1], pads=[1] * 4): (
            [1, 3, 1, 1],
            "float32",
        ),
        ops.convtranspose([x, w], strides=[2, 1]): ([1, 3, 4, 3], "float32"),
        ops.cast([x], "FLOAT16"): ([1, 1, 2, 2], "float16"),
    }
    found = {id: (builder.getTensorShape(id), builder.getTensorDtypeString(id)) for id in expected}
    assert found == expected


def test_graphcore_shapes():
    builder = popart.Builder()
    ops = builder.aiGraphcore
    x, w, per_channel = floats(builder, [2, 4, 6], [3, 4, 3], [4])
    labels = builder.addInputTensor("INT32", [2, 4])
    expected = {
        ops.gelu([x]): [2, 4, 6],
        ops.l1loss([x], **{"lambda": 0.1}, reduction=popart.ReductionType.NoReduction): [2, 4, 6],
        ops.nllloss([x, labels], popart.ReductionType.NoReduction, 1): [2, 4],
        ops.reshape(x, [8, 6]): [8, 6],
        ops.subsample([x], [1, 2, 4]): [2, 2, 2],
        ops.groupnormalization([x, per_channel, per_channel], 2)[1]: [4],
        ops.reducemedian([x], [1], 0)[1]: [2, 6],
        ops.multiconv([[x, w], [x, w]], strides=[[1], [2]])[1]: [2, 3, 2],
        ops.init([5], popart.DataType.FLOAT, popart.InitType.Zero, "name"): [5],
        ops.printtensor([x], 0, "name", "title"): [2, 4, 6],
    }
    assert {id: builder.getTensorShape(id) for id in expected} == expected


def test_subgraphs():
    builder = popart.Builder(opsets=OPSET_11)
    x, w = floats(builder, [2, 3], [3, 5])
    callee = builder.createSubgraphBuilder()
    callee.addOutputTensor(callee.aiOnnxOpset11.matmul([callee.addUntypedInputTensor(), w]))
    (called,) = builder.aiGraphcore.call([x], 1, callee)
    branch = builder.createSubgraphBuilder()
    branch.addOutputTensor(branch.aiOnnxOpset11.transpose([called]))
    (chosen,) = builder.aiOnnx.logical_if([builder.addInputTensor("BOOL", [])], 1, branch, branch)
    assert [builder.getTensorShape(id) for id in (called, chosen)] == [[2, 5], [5, 2]]
    with pytest.raises(popart.popart_exception, match="number of inputs"):
        builder.aiGraphcore.call([x, w], 1, callee)


def test_a_loop_carries_its_shapes():
    builder = popart.Builder()
    (x,) = floats(builder, [2, 3])
    body = builder.createSubgraphBuilder()
    body.addInputTensor("INT64", [])
    body.addOutputTensor(body.addInputTensor("BOOL", []))
    body.addOutputTensor(body.aiOnnx.add([*floats(body, [2, 3]), x]))
    trips, going = builder.aiOnnx.constant(np.int64(4)), builder.aiOnnx.constant(np.bool_(True))
    (total,) = builder.aiOnnx.loop([trips, going, x], 1, body)
    assert builder.getTensorShape(total) == [2, 3]


def test_attributes_and_scopes():
    builder = popart.Builder()
    (x,) = floats(builder, [2, 2])
    with builder.virtualGraph(1):
        with builder.virtualGraph(2):
            inner = builder.aiOnnx.relu([x])
        outer = builder.aiOnnx.matmul([x, x])
    assert [builder.getVirtualGraph(id) for id in (inner, outer)] == [2, 1]
    assert not builder.hasVirtualGraph()
    builder.setPartialsType(outer, "HALF")
    assert builder.getPartialsType(outer) == "HALF"
    builder.addNodeAttribute("words", ["a", "b"], {inner})
    assert builder.getStringVectorNodeAttribute("words", {inner}) == ["a", "b"]
    with pytest.raises(popart.popart_exception, match="already has"):
        builder.addNodeAttribute("words", 1, {inner})
    builder.removeNodeAttribute("words", {inner})
    assert [attribute.name for attribute in nodes(builder)[0].attribute] == ["__ipu_number"]


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda b, x: b.aiOnnx.add([x]), "number of inputs"),
        (lambda b, x: b.aiOnnx.add([x, "other"]), "'other' of Add"),
        (lambda b, x: b.aiOnnx.add([x, ""]), "is required"),
        (lambda b, x: b.aiOnnx.dropout([x], 3), "number of outputs"),
        (lambda b, x: b.aiOnnx.conv([x, x], strides=[1]), "Length of strides"),
        (lambda b, x: b.aiOnnx.averagepool([x], [9, 9]), "negative extent"),
        (lambda b, x: b.aiOnnx.constant(np.zeros(2)), "float64"),
        (lambda b, x: b.aiGraphcore.splinebasis([x]), "splinebasis is not supported"),
        (lambda b, x: b.addUntypedInputTensor(), "subgraphs"),
    ],
)
def test_errors_leave_the_model_as_it_was(add, message):
    builder = popart.Builder()
    with pytest.raises(popart.popart_exception, match=message) as caught:
        add(builder, *floats(builder, [1, 1, 4, 4]))
    assert isinstance(caught.value, Error)
    assert not nodes(builder)


def test_a_saved_model_is_built_on(tmp_path):
    first = popart.Builder(opsets=OPSET_11)
    weight = first.addInitializedInputTensor(np.float16([1, 2, 3]))
    total = first.aiOnnx.add([weight, weight])
    first.saveInitializersExternally([weight], tmp_path / "weights.bin")
    first.saveModelProto(tmp_path / "model.onnx")
    for source in (first.getModelProto(), str(tmp_path / "model.onnx")):
        second = popart.Builder(source)
        assert second.aiOnnx.version == 11
        assert second.aiOnnx.add([total, weight]) == "Add:0/1"
        assert second.getTensorShape("Add:0/1") == [3]
        (stored,) = onnx.load_from_string(second.getModelProto()).graph.initializer
        assert onnx.numpy_helper.to_array(stored).tolist() == [1, 2, 3]


def test_packed_narrow_tensors_are_read():
    values = np.float16([1, -2, 3, 4])
    packed = onnx.TensorProto(
        name="w", data_type=onnx.TensorProto.FLOAT16, dims=[4], int32_data=values.view(np.int32)
    )
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [packed]))
    loaded = onnx.load_from_string(popart.Builder(model.SerializeToString()).getModelProto())
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(loaded.graph.initializer[0]), values)


def test_module_level_names():
    info = popart.TensorInfo(np.zeros((2, 3), np.float16))
    assert info == popart.TensorInfo("FLOAT16", [2, 3])
    assert (info.nbytes(), info.data_type_lcase(), int(info.dataType())) == (12, "float16", 12)
    assert popart.reservedGradientPrefix() == "Gradient___"
    assert popart.reservedDefaultLearningRatePrefix() == "learningRate___default___"
    assert ("ai.onnx", "Conv", 11) in popart.getSupportedOperations(False)
    assert ("ai.onnx", "Scan", 9) in popart.getSupportedOperations(False)
