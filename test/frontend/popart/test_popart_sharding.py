"""PopART's virtual graphs, and exported sessions. The expected values are formulas."""

import numpy as np
import onnx
import pytest

import ipuc
from ipuc import popart

RANDOM = np.random.default_rng(0)
X, A, B = (RANDOM.normal(size=(8, 8)).astype(np.float32) for _ in range(3))
MODES = popart.VirtualGraphMode


class Model:
    """y = softsign(x @ a) @ b, with each product on the given IPU. The loss is the sum of y."""

    def __init__(self, first=0, second=1):
        builder = popart.Builder()
        self.x = builder.addInputTensor(popart.TensorInfo(X))
        self.a, self.b = map(builder.addInitializedInputTensor, (A, B))
        with builder.virtualGraph(first):
            hidden = builder.aiOnnx.softsign([builder.aiOnnx.matmul([self.x, self.a])])
        with builder.virtualGraph(second):
            self.y = builder.aiOnnx.matmul([hidden, self.b])
            self.loss = builder.aiGraphcore.identityloss([self.y], popart.ReductionType.Sum)
        builder.addOutputTensor(self.y)
        self.proto = builder.getModelProto()

    def session(self, mode, ipus, train=False):
        make, settings = popart.InferenceSession, {}
        if train:
            make = popart.TrainingSession
            settings = {"loss": self.loss, "optimizer": popart.ConstSGD(0.1)}
        flow = popart.DataFlow(1, [self.y])
        return make(self.proto, flow, **settings, **placed(mode, ipus))


def placed(mode, ipus):
    options = popart.SessionOptions()
    options.virtualGraphMode = mode
    device = popart.DeviceManager().createIpuModelDevice({"numIPUs": ipus})
    return {"userOptions": options, "deviceInfo": device}


def step(session, inputs):
    session.prepareDevice()
    session.weightsFromHost()
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def forward(a=A, b=B):
    return X @ a / (1 + abs(X @ a)) @ b


def trained():
    ones, z = np.ones_like(X), X @ A
    return A - 0.1 * X.T @ (ones @ B.T / (1 + abs(z)) ** 2), B - 0.1 * (z / (1 + abs(z))).T @ ones


def copies(executable):
    lines = executable.ir("ipu").splitlines()
    return [line for line in lines if "ipu.ipu_copy" in line]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("first, second", [(0, 1), (2, 1)])
def test_compile_follows_the_virtual_graphs_of_a_file(tmp_path, first, second):
    model = Model(first, second)
    (path := tmp_path / "model.onnx").write_bytes(model.proto)
    executable = ipuc.compile(path, ipus=3, tiles=4)
    (copy,) = copies(executable)
    assert f"source = {first}" in copy and f"destination = {second}" in copy
    close(executable.run({model.x: X}, checked=True)[model.y], forward())


def test_an_ipu_that_is_not_there_is_rejected():
    with pytest.raises(popart.popart_exception, match="placed on IPU 2"):
        Model(0, 2).session(MODES.Manual, 2)
    with pytest.raises(ipuc.InvalidInputError, match=r"MatMul.*__ipu_number must be an integer"):
        ipuc.compile(onnx.load_from_string(Model(0, -1).proto), ipus=2)


@pytest.mark.parametrize(
    "mode, tags, crosses",
    [
        (MODES.Manual, (0, 1), True),
        (MODES.Manual, (1, 1), False),
        (MODES.Off, (0, 5), False),
        (MODES.Auto, (5, 5), True),
    ],
)
def test_the_mode_decides_the_cut(mode, tags, crosses):
    model = Model(*tags)
    session = model.session(mode, 2)
    assert bool(copies(session.executable)) == crosses
    close(step(session, {model.x: X})[model.y], forward())


def test_ops_that_a_session_rewrites_stay_on_their_ipu():
    builder = popart.Builder(opsets={"ai.onnx": 11, "ai.graphcore": 1})
    x = builder.addInputTensor(popart.TensorInfo(X))
    with builder.virtualGraph(1):
        rounded = builder.aiOnnx.round([builder.aiOnnx.logsoftmax([x])])
        y = builder.aiOnnx.argmin([builder.aiGraphcore.scale([rounded], 2.0)], axis=1, keepdims=0)
    flow = popart.DataFlow(1, [y])
    session = popart.InferenceSession(builder.getModelProto(), flow, **placed(MODES.Manual, 2))
    assert not copies(session.executable)
    expected = np.round(X - np.log(np.exp(X).sum(1, keepdims=True))).argmin(1)
    np.testing.assert_array_equal(step(session, {x: X})[y], expected)


@pytest.mark.parametrize("mode", [MODES.Manual, MODES.Auto])
def test_training_across_ipus(mode):
    model = Model()
    session = model.session(mode, 2, train=True)
    step(session, {model.x: X})
    for name, expected in zip((model.a, model.b), trained(), strict=True):
        close(session.executable.weights()[name], expected)


def test_a_session_goes_on_from_an_exported_file(tmp_path):
    model, path = Model(), tmp_path / "trained.ipux"
    first, second = (model.session(MODES.Manual, 2, train=True) for _ in range(2))
    step(first, {model.x: X})
    first.compileAndExport(path)
    second.loadExecutable(path)
    close(step(second, {model.x: X})[model.y], forward(*trained()))
    with pytest.raises(popart.popart_exception, match="another model, or with other options"):
        model.session(MODES.Manual, 2).loadExecutable(path)
    with pytest.raises(popart.popart_exception, match="absent"):
        second.loadExecutable(tmp_path / "absent.ipux")
