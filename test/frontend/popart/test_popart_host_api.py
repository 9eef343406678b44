"""`GraphTransformer`, and what a session offers beside running."""

import numpy as np
import onnx
import pytest

from ipuc import popart

from support import make_model, node, normal
from support.popart import F32, session_of, step, weights_of


def transformed(model, method, *arguments):
    transformer = popart.GraphTransformer(model.SerializeToString())
    getattr(transformer, method)(*arguments)
    return onnx.load_from_string(transformer.getModelProto())


@pytest.mark.parametrize(
    ("method", "source", "target"),
    [
        ("convertFloatsToHalfs", "f4", "f2"),
        ("convertDoublesToFloats", "f8", "f4"),
        ("convertDoublesToHalfs", "f8", "f2"),
        ("convertBFloats16ToFloat32", "bfloat16", "f4"),
        ("convertUINT8ToINT32", "u1", "i4"),
        ("convertUINT16ToINT32", "u2", "i4"),
        ("convertINT8ToINT32", "i1", "i4"),
        ("convertINT16ToINT32", "i2", "i4"),
        ("convertINT64ToINT32", "i8", "i4"),
    ],
)
def test_a_type_is_converted_throughout(method, source, target):
    x = np.array([1, 2, 3]).astype(source)
    nodes = [node("Constant", [], "c", value=x), node("Add", "x w", "a"), node("Mul", "a c", "y")]
    model = transformed(make_model(nodes, {"x": x}, w=x), method)
    found = step(session_of(model.SerializeToString(), ["y"]), {"x": x.astype(target)})["y"]
    assert (found.dtype, found.tolist()) == (np.dtype(target), [2, 8, 18])


def test_a_large_integer_is_clipped_only_on_request():
    model = make_model([node("Identity", "w", "y")], {}, w=np.array([2**40]))
    with pytest.raises(popart.popart_exception, match="out of range"):
        transformed(model, "convertINT64ToINT32")
    (w,) = transformed(model, "convertINT64ToINT32", True).graph.initializer
    assert onnx.numpy_helper.to_array(w) == 2**31 - 1


def test_initializers_become_constants_and_unused_inputs_go():
    nodes = [node("Reshape", "w shape", "r"), node("Add", "x r", "y")]
    model = make_model(
        nodes, {"x": (2, 2), "spare": (1,)}, w=np.ones(4, F32), shape=np.array([2, 2])
    )

    def left(*call):
        graph = transformed(model, *call).graph
        return [item.name for item in (*graph.input, *graph.initializer)]

    assert left("convertAllFixedPointInitializersToConstants") == ["x", "spare", "w"]
    assert left("removeUnusedInputs") == ["x", "w", "shape"]
    frozen = transformed(model, "convertInitializersToConstants", ["w"]).SerializeToString()
    assert step(session_of(frozen, ["y"]), {"x": np.ones((2, 2), F32)})["y"].sum() == 8


def test_a_batch_norm_is_prepared_for_training():
    x, ones = normal(8, 2) + 5, dict.fromkeys("sbmv", np.ones(2, F32))
    model = make_model(
        [node("BatchNormalization", "x s b m v", "y")], {"x": x}, opset=10, weights=ones
    )
    prepared = transformed(model, "prepareNodesForTraining").SerializeToString()
    np.testing.assert_allclose(step(session_of(prepared, ["y"]), {"x": x})["y"].mean(0), 1, 1e-4)


def scaling():
    builder = popart.Builder()
    ids = (
        builder.addInputTensor("FLOAT", [64], "x"),
        builder.addInitializedInputTensor(np.ones(64, F32), "w"),
    )
    (y,) = builder.aiOnnx.dropout([builder.aiOnnx.mul(list(ids))], 1)
    return builder, y, builder.aiOnnx.reducesum([y], keepdims=0)


def test_the_random_state_can_be_restored():
    (builder, y, loss), inputs = scaling(), {"x": np.ones(64, F32), "w": np.zeros(64, F32)}
    session = session_of(builder, [y], loss, popart.ConstSGD(0))
    step(session, inputs)
    state, (first, second) = session.getRNGState(), (step(session, inputs)[y] for _ in range(2))
    session.setRNGState(state)
    assert (step(session, inputs)[y] == first).all() and (first != second).any()


def test_a_saved_executable_and_saved_variables_resume(tmp_path):
    builder, y, loss = scaling()
    first, *others = (session_of(builder, [y], loss, popart.ConstSGD(1)) for _ in range(3))
    step(first, {"x": np.ones(64, F32)})
    first.saveExecutable(tmp_path)
    first.saveVariables(tmp_path / "variables")
    for session, path in zip(others, (tmp_path, tmp_path / "variables"), strict=True):
        session.loadExecutable(path)
        np.testing.assert_array_equal(weights_of(session, w=64)["w"], weights_of(first, w=64)["w"])
    assert b"vertex.run" in first.getSerializedGraph()


def test_external_weights_move_to_a_new_file_that_training_updates(tmp_path):
    (builder, y, loss), old, new = scaling(), tmp_path / "old.bin", tmp_path / "new.bin"
    builder.saveInitializersExternally(["w"], old)
    session = session_of(builder, [y], loss, popart.ConstSGD(1))
    session.updateExternallySavedTensorLocations(old, new)
    assert new.read_bytes() == old.read_bytes()
    dropped = step(session, {"x": np.ones(64, F32)})[y]
    session.modelToHost(tmp_path / "m.onnx")
    assert (np.fromfile(new, F32) == 1 - dropped).all() and (np.fromfile(old, F32) == 1).all()
    assert (weights_of(session_of(tmp_path / "m.onnx", [y]), w=64)["w"] == 1 - dropped).all()


def test_misuses_of_a_session():
    builder, y, _ = scaling()
    with pytest.raises(popart.popart_exception, match="constantWeights"):
        session_of(builder, [y]).writeWeights(popart.PyWeightsIO({"w": np.ones(64, F32)}))
    device = popart.DeviceManager().createIpuModelDevice({})
    with pytest.warns(UserWarning, match="no random op"):
        popart.InferenceSession(
            builder.getModelProto(), popart.DataFlow(1, [y]), device
        ).setRandomSeed(1)
    large = popart.Builder()
    y = large.aiOnnx.relu([large.addInputTensor("FLOAT", [10**6])])
    with pytest.raises(popart.OutOfMemoryException):
        popart.InferenceSession(
            large.getModelProto(), popart.DataFlow(1, [y]), device
        ).initAnchorArrays()


def test_the_library_describes_itself():
    assert popart.versionNumber()[:2] == (3, 4)
    assert popart.getUnsupportedOperations(10) == []
    assert "Einsum" in {each.type for each in popart.getUnsupportedOperations(12)}
    assert popart.DeviceManager().tryAcquireDeviceById(0).numIpus == 1
