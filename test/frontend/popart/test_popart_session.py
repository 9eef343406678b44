"""PopART's sessions. The expected values are formulas, worked out with numpy."""

import numpy as np
import pytest

import ipuc
from ipuc import popart

W = np.array([1.0, -2.0, 3.0], np.float32)
X = np.linspace(-2, 3, 24, dtype=np.float32).reshape(8, 3)
GRADIENT = "Gradient___"


class Model:
    """y = x * w, and the loss is the sum of y squared."""

    def __init__(self, weight=W):
        builder = popart.Builder()
        self.x = builder.addInputTensor(popart.TensorInfo("FLOAT", [len(weight)]))
        self.unused = builder.addInputTensor(popart.TensorInfo("FLOAT", [1]))
        self.w = builder.addInitializedInputTensor(weight)
        self.y = builder.aiOnnx.mul([self.x, self.w])
        self.loss = builder.aiOnnx.reducesum([builder.aiOnnx.mul([self.y, self.y])], keepdims=0)
        self.proto = builder.getModelProto()

    def inference(self, flow=None, device=None, **keywords):
        flow = flow or popart.DataFlow(1, [self.y])
        return ready(popart.InferenceSession(self.proto, flow, device or model_ipu(), **keywords))

    def training(self, optimizer, flow=None, **keywords):
        flow = flow or popart.DataFlow(8, [self.loss])
        return ready(
            popart.TrainingSession(self.proto, flow, self.loss, optimizer, model_ipu(), **keywords)
        )

    def run(self, session, x=X):
        anchors = session.initAnchorArrays()
        session.run(popart.PyStepIO({self.x: x}, anchors))
        return anchors

    def weight(self, session):
        weight = np.empty_like(W)
        session.weightsToHost()
        session.readWeights(popart.PyWeightsIO({self.w: weight}))
        return weight


@pytest.fixture
def model():
    return Model()


def model_ipu(**options):
    return popart.DeviceManager().createIpuModelDevice(options)


def ready(session):
    session.prepareDevice()
    session.weightsFromHost()
    return session


def options(**fields):
    made = popart.SessionOptions()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (("All",), X * W),
        (("EveryN", 4), (X * W)[3::4]),
        (("EVERYN", 8), X[7] * W),
        (("Final",), X[7] * W),
        (("Sum",), (X * W).sum(0)),
    ],
)
def test_anchor_return_types(model, how, expected):
    session = model.inference(popart.DataFlow(8, {model.y: popart.AnchorReturnType(*how)}))
    close(model.run(session, X.reshape(-1))[model.y], expected)


def test_inputs_weights_and_scalars_as_anchors_on_the_cpu(model):
    flow = popart.DataFlow(1, [model.x, model.w, model.loss])
    anchors = model.run(model.inference(flow, popart.DeviceManager().createCpuDevice()), X[0])
    close(anchors[model.x], X[0])
    close(anchors[model.w], W)
    close(anchors[model.loss], ((X[0] * W) ** 2).sum())


def test_callbacks(model):
    batches, results, completed = iter(X), np.zeros_like(X), []
    rows = iter(results)
    io = popart.PyStepIOCallback(
        lambda id, prefetch: next(batches),
        completed.append,
        lambda id: next(rows),
        completed.append,
    )
    model.inference(popart.DataFlow(8, [model.y])).run(io)
    close(results, X * W)
    assert completed == [model.x, model.y] * 8


def test_bad_steps(model):
    session = model.inference()
    anchors = session.initAnchorArrays()
    for inputs, message in [
        ({model.x: X}, "number of elements"),
        ({model.x: X[0].astype(np.float64)}, "Type discrepancy"),
        ({}, "No input tensor"),
        ({model.x: X[0], "z": X[0]}, "no input 'z'"),
    ]:
        with pytest.raises(popart.popart_runtime_error, match=message):
            session.run(popart.PyStepIO(inputs, anchors))
    with pytest.warns(UserWarning, match="no anchor depends"):
        session.run(popart.PyStepIO({model.x: X[0], model.unused: W[:1]}, anchors))
    with pytest.raises(popart.popart_exception, match="c-contiguous"):
        popart.PyStepIO({model.x: X.T}, anchors)


@pytest.mark.parametrize(("reduction", "scale"), [("Sum", 1), ("Mean", 0.5)])
def test_accumulation(model, reduction, scale):
    accumulating = options(
        enableGradientAccumulation=True,
        accumulationFactor=2,
        accumulationAndReplicationReductionType=getattr(popart.ReductionType, reduction),
    )
    flow = popart.DataFlow(4, [GRADIENT + model.x, model.w])
    anchors = model.run(model.training(popart.ConstSGD(0.01), flow, userOptions=accumulating))
    w = W
    for batch, x in enumerate(X.reshape(4, 2, 3)):
        close(anchors[GRADIENT + model.x][batch], 2 * x * w * w)
        w = w - 0.01 * scale * (2 * x * x * w).sum(0)
        close(anchors[model.w][batch, 1], w)


def test_sgd_and_a_new_learning_rate(model):
    def sgd(rate):
        constants = {"defaultMomentum": 0.9, "defaultDampening": 0.2, "defaultWeightDecay": 0.1}
        values = {key: (value, True) for key, value in constants.items()}
        return popart.SGD(values | {"defaultLearningRate": (rate, False), "lossScaling": (8, True)})

    session, w, velocity = model.training(sgd(0.01)), W, 0
    for rate in 0.01, 0.002:
        session.updateOptimizerFromHost(sgd(rate))
        model.run(session)
        for x in X:
            velocity = 0.9 * velocity + 0.8 * (2 * x * x * w + 0.1 * w)
            w = w - rate * velocity
    close(model.weight(session), w)
    with pytest.raises(popart.popart_exception, match="is constant"):
        session.updateOptimizerFromHost(popart.ConstSGD(0.1, loss_scaling=8))


@pytest.mark.parametrize("mode", ["Adam", "AdamNoBias", "Lamb", "LambNoBias", "AdaMax"])
def test_adam(model, mode):
    adam = popart.Adam({"defaultWeightDecay": (0.1, True)}, getattr(popart.AdamMode, mode))
    adam.insertSpecific(model.w, {"learningRate": (0.05, True)})
    session, w, m, v = model.training(adam), W.astype(np.float64), 0, 0
    model.run(session)
    for step, x in enumerate(X, 1):
        gradient = 2 * x * x * w
        m = 0.9 * m + 0.1 * gradient
        first, second = (1, 1) if "NoBias" in mode else (1 - 0.9**step, 1 - 0.999**step)
        if mode == "AdaMax":
            size = v = np.maximum(0.999 * v, abs(gradient))
        else:
            v = 0.999 * v + 0.001 * gradient**2
            size = np.sqrt(v / second)
        update = m / first / (size + 1e-6) + 0.1 * w
        if "Lamb" in mode:
            update *= np.linalg.norm(w) / np.linalg.norm(update)
        w = w - 0.05 * update
    close(model.weight(session), w)


def test_weights_pass_to_inference_without_a_compile(model, tmp_path, monkeypatch):
    training = model.training(popart.ConstSGD(0.01))
    inference = model.inference(userOptions=options(constantWeights=False))
    monkeypatch.delattr("ipuc.driver.compiler.lower")
    model.run(training)
    training.modelToHost(tmp_path / "trained.onnx")
    inference.resetHostWeights(str(tmp_path / "trained.onnx"))
    with pytest.raises(popart.popart_runtime_error, match="weightsFromHost"):
        model.run(inference, X[0])
    inference.weightsFromHost()
    close(model.run(inference, X[0])[model.y], X[0] * W * (1 - 0.02 * X * X).prod(0))
    inference.writeWeights(popart.PyWeightsIO({model.w: X[1]}))
    inference.weightsFromHost()
    close(model.run(inference, X[0])[model.y], X[0] * X[1])


def test_constant_weights_cannot_be_reset(model):
    with pytest.raises(popart.popart_exception, match="constantWeights"):
        model.inference().resetHostWeights(model.proto)


def test_bad_anchors(model):
    for anchor in "nothing", GRADIENT + model.unused:
        with pytest.raises(popart.popart_exception, match="Anchor tensor"):
            model.training(popart.ConstSGD(0.1), popart.DataFlow(1, [anchor]))
    with pytest.raises(popart.popart_exception, match="factor"):
        popart.DataFlow(3, {model.y: popart.AnchorReturnType("EveryN", 2)})


def test_patterns(model):
    with pytest.raises(popart.popart_exception, match="Inplace, did you mean InPlace"):
        popart.Patterns(["Inplace"])
    with pytest.raises(popart.popart_exception, match="mandatory"):
        popart.Patterns().enablePattern("MatMulOp", False)
    with pytest.raises(popart.popart_exception, match="must be enabled"):
        model.inference(patterns=popart.Patterns(["InPlace"]))
    flow, programs = popart.DataFlow(1, [model.loss]), set()
    for names in [], ["InPlace"]:
        session = model.inference(flow, patterns=popart.Patterns(names).enableRuntimeAsserts(False))
        close(model.run(session, X[0])[model.loss], ((X[0] * W) ** 2).sum())
        programs.add(session.executable.ir("ipu"))
    assert len(programs) == 2


def test_no_option_is_ignored(model):
    with pytest.raises(AttributeError):
        options(enableOutlinning=False)
    with pytest.warns(ipuc.CompileWarning, match="enableOutlining"):
        model.inference(userOptions=options(enableOutlining=False))
    with pytest.raises(popart.popart_exception, match="globalReplicaOffset"):
        model.inference(userOptions=options(globalReplicaOffset=1))
    with pytest.raises(popart.popart_exception, match="numIPUs is a multiple of 2"):
        model.inference(userOptions=options(enableReplicatedGraphs=True, replicatedGraphCount=2))


def test_the_device_decides_what_fits():
    large = Model(np.arange(400_000, dtype=np.float32))
    session = popart.InferenceSession(large.proto, popart.DataFlow(1, [large.y]), model_ipu())
    with pytest.raises(popart.OutOfMemoryException):
        session.prepareDevice()
    assert large.inference(device=model_ipu(tilesPerIPU=16)).getCycleCount() > 0
    assert large.inference(device=popart.DeviceManager().createCpuDevice()).getCycleCount() > 0


@pytest.mark.parametrize("anchors_gradient", [True, False])
def test_training_with_nothing_to_train(anchors_gradient):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo(W))
    loss = builder.aiGraphcore.l1loss([x], 3.0)
    anchor, expected = (GRADIENT + x, np.sign(W)) if anchors_gradient else (loss, 6.0)
    flow, sgd = popart.DataFlow(1, [anchor]), popart.ConstSGD(0.1)
    session = ready(popart.TrainingSession(builder.getModelProto(), flow, loss, sgd, model_ipu()))
    session.updateOptimizerFromHost(sgd)
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({x: W}, anchors))
    close(anchors[anchor], expected)


def test_a_weight_that_fixes_a_shape_cannot_change():
    builder = popart.Builder()
    shape = builder.addInitializedInputTensor(np.array([3, 8]))
    y = builder.aiOnnx.reshape([builder.addInputTensor(popart.TensorInfo(X)), shape])
    session = popart.InferenceSession(
        builder.getModelProto(),
        popart.DataFlow(1, [y]),
        model_ipu(),
        userOptions=options(constantWeights=False),
    )
    with pytest.raises(popart.popart_exception, match="cannot change"):
        session.writeWeights(popart.PyWeightsIO({shape: np.array([4, 6])}))
