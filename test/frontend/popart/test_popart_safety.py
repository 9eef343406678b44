"""A session refuses what would give a wrong number, and a failed save loses nothing."""

import numpy as np
import pytest

from ipuc import popart

from support.files import contents, fail
from support.popart import F32, Script, session_of, step, weights_of

ONES = np.ones(4, F32)


def trainer(external=None):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [4]), "x")
    weights = [builder.addInitializedInputTensor(ONES, name) for name in "vw"]
    y = builder.aiOnnx.mul([x, builder.aiOnnx.add(weights)])
    loss = builder.aiGraphcore.l1loss([y], 1.0)
    for name, file in (external or {}).items():
        builder.saveInitializersExternally([name], file)
    return builder, session_of(builder, [y], loss, popart.ConstSGD(1)), y


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_checkpoint_and_its_external_data_change_together(monkeypatch):
    _, session, y = trainer({"v": "v.bin", "w": "w.bin"})
    session.updateExternallySavedTensorLocations("v.bin", "v2.bin")
    session.updateExternallySavedTensorLocations("w.bin", "w2.bin")
    session.modelToHost("m.onnx")
    step(session, {"x": ONES})
    before = contents()
    for function in ("fsync", "replace"):
        for call in range(3):
            with monkeypatch.context() as patch, pytest.raises(popart.popart_exception):
                fail(patch, function, call)
                session.modelToHost("m.onnx")
            assert contents() == before
    session.weightsToHost()
    session.updateExternallySavedTensorLocations("w2.bin", "w3.bin")
    assert contents().items() > before.items()
    session.modelToHost("m.onnx")
    assert step(session_of("m.onnx", [y]), {"x": ONES})[y].tolist() == [1.5] * 4


def test_a_failed_append_changes_neither_the_file_nor_the_model(monkeypatch):
    builder, _, y = trainer({"v": "data.bin"})
    before = contents(), builder.getModelProto()
    with monkeypatch.context() as patch, pytest.raises(popart.popart_exception, match="No space"):
        fail(patch, "fsync", 0)
        builder.saveInitializersExternally(["w"], "data.bin")
    assert (contents(), builder.getModelProto()) == before
    builder.saveInitializersExternally(["w"], "data.bin")
    assert step(session_of(builder, [y]), {"x": ONES})[y].tolist() == [2] * 4


def test_a_model_is_not_written_over_its_external_data():
    builder, session, _ = trainer({"w": "old.bin"})
    session.updateExternallySavedTensorLocations("old.bin", "new.bin")
    before = contents()
    for write, path in (
        (builder.saveModelProto, "old.bin"),
        (session.modelToHost, "old.bin"),
        (session.modelToHost, "new.bin"),
    ):
        with pytest.raises(popart.popart_exception, match="holds its external data"):
            write(path)
    assert contents() == before


def test_an_array_that_cannot_take_an_anchor_is_refused_before_training():
    _, session, y = trainer()
    frozen = np.frombuffer(bytes(16), F32)
    for array in (np.zeros(4, np.int32), np.zeros(4, ">f4"), np.zeros(4), frozen, [0.0] * 4):
        with pytest.raises(popart.popart_exception, match=y):
            session.run(popart.PyStepIO({"x": ONES}, {y: array}))
    assert weights_of(session, w=4)["w"].tolist() == [1] * 4
    for use in (session.readWeights, session.writeWeights):
        with pytest.raises(popart.popart_runtime_error, match="Type discrepancy"):
            use(popart.PyWeightsIO({"w": np.zeros(4, np.int32)}))
    io = popart.PyStepIOCallback(lambda *_: ONES, str, lambda _: np.zeros(4, np.uint32), str)
    with pytest.raises(popart.popart_runtime_error, match="Type discrepancy"):
        session.run(io)


@pytest.mark.parametrize("declared", [np.int32, np.int64])
def test_an_int64_input_must_survive_narrowing(declared):
    script = Script()
    x = script.input(np.zeros(2, declared))
    y = script.onnx.add([script.onnx.identity([x]), script.onnx.constant(np.int32([0]))])
    session = session_of(script.builder, [y])
    assert step(session, {x: np.int64([2**31 - 1, -(2**31)])})[y].tolist() == [2**31 - 1, -(2**31)]
    wide = np.int64([1, 2**31])
    callbacks = popart.PyStepIOCallback(lambda *_: wide, str, str, str)
    for run in (lambda: step(session, {x: wide}), lambda: session.run(callbacks)):
        with pytest.raises(popart.popart_runtime_error, match=f"{x}' holds 2147483648"):
            run()
    for other in (np.uint64([1, 2]), np.float64([1, 2])):
        with pytest.raises(popart.popart_runtime_error, match="Type discrepancy"):
            step(session, {x: other})


def test_only_what_is_narrowed_must_fit():
    script = Script()
    wide, small = script.inputs(np.int64([2**40]), np.int64([5, 6]))
    starts, ends = (script.onnx.constant(np.int64([n])) for n in (1, 2**62))
    one = script.onnx.constant(np.int32([1]))
    mixed = script.onnx.add([script.onnx.slice([small, starts, ends]), one])
    script.check({mixed: np.int32([7]), script.onnx.add([wide, wide]): np.int64([2**41])})
    with pytest.raises(popart.popart_exception, match=f"constant .* holds {2**62}"):
        script.run([script.onnx.add([one, ends])])


@pytest.mark.parametrize("count", [10**15, 2.5, None])
def test_counts_are_bounded(count):
    builder = popart.Builder()
    y = builder.aiOnnx.relu([builder.addInputTensor(popart.TensorInfo("FLOAT", [4]))])
    scaling = popart.AutomaticLossScalingSettings(True, updatePeriod=count)
    for name, make in {
        "batchesPerStep": lambda: popart.DataFlow(count, [y]),
        "return period": lambda: popart.AnchorReturnType("EveryN", count),
        "numIPUs": lambda: session_of(builder, [y], ipus=count),
        "accumulationFactor": lambda: session_of(builder, [y], accumulationFactor=count),
        "updatePeriod": lambda: session_of(builder, [y], automaticLossScalingSettings=scaling),
        "replicatedGraphCount": lambda: session_of(
            builder, [y], enableReplicatedGraphs=True, replicatedGraphCount=count
        ),
    }.items():
        with pytest.raises(popart.popart_exception, match=f"{name}.* must be"):
            make()


def test_anchors_past_the_limit_on_elements_are_refused():
    builder = popart.Builder()
    y = builder.aiOnnx.relu([builder.addInputTensor(popart.TensorInfo("FLOAT", [1024]))])
    with pytest.raises(popart.popart_exception, match="lower batchesPerStep"):
        session_of(builder, [y], batches=2**24).initAnchorArrays()
