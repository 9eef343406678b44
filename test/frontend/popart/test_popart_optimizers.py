"""PopART's optimizers: their formulas, their checkpoints, and the anchors of their state."""

import numpy as np
import onnx
import pytest

from ipuc import popart

from support.popart import F32, session_of, step, weights_of

W = np.array([1.0, -2.0, 3.0], F32)
X = np.linspace(-2, 3, 30, dtype=F32).reshape(10, 3)
RATE = {"defaultLearningRate": (0.05, False)}
MOMENTUM = RATE | {"defaultMomentum": (0.9, False), "defaultWeightDecay": (0.1, True)}
HALF, MODES = popart.DataType.FLOAT16, popart.AdaptiveMode


def model():
    """The loss is the sum of the squares of x * w."""
    builder = popart.Builder()
    y = builder.aiOnnx.mul(
        [builder.addInputTensor("FLOAT", [3], "x"), builder.addInitializedInputTensor(W, "w")]
    )
    builder.aiOnnx.reducesumsquare([y], keepdims=0)
    return builder


def training(optimizer, source=None, anchors=(), **more):
    return session_of(source or model(), list(anchors), "ReduceSumSquare:0", optimizer, **more)


def trained(session, rows):
    for x in rows:
        step(session, {"x": x})
    return weights_of(session, w=3)["w"]


@pytest.mark.parametrize("decay", popart.WeightDecayMode)
@pytest.mark.parametrize("momentum", [0, 0.5])
@pytest.mark.parametrize(
    ("mode", "tf"),
    [*((m, False) for m in MODES), (MODES.RMSProp, True), (MODES.CenteredRMSProp, True)],
)
def test_adaptive_follows_its_formula(mode, tf, momentum, decay):
    lr, wd, alpha, eps = 0.05, 0.1, 0.9, 1e-3
    keys = "LearningRate", "WeightDecay", "Alpha", "Eps", "Momentum"
    values = {
        f"default{k}": (v, True) for k, v in zip(keys, (lr, wd, alpha, eps, momentum), strict=True)
    }
    optimizer = popart.Adaptive(
        values | {"lossScaling": (8, True)}, mode, decay, rmsprop_tf_variant=tf
    )
    w, (v1, v2, v3) = W.astype(float), (float(tf), 0, 0)
    is_decay = decay == popart.WeightDecayMode.Decay
    for x in X:
        g = 2 * x * x * w + (0 if is_decay else wd * w)
        v1 = v1 + g * g if mode == MODES.AdaGrad else alpha * v1 + (1 - alpha) * g * g
        if mode == MODES.CenteredRMSProp:
            v2 = alpha * v2 + (1 - alpha) * g
        if mode == MODES.AdaDelta:
            move = g * np.sqrt(v2 + eps) / np.sqrt(v1 + eps)
            v2 = alpha * v2 + (1 - alpha) * move**2
        else:
            move = g / (np.sqrt(v1 - v2**2 + eps) if tf else np.sqrt(v1 - v2**2) + eps)
        v3 = momentum * v3 + move * (lr if tf and momentum else 1)
        w = w - (v3 + is_decay * wd * w) * (1 if tf and momentum else lr)
    np.testing.assert_allclose(trained(training(optimizer), X), w, 1e-4, 1e-5)


SEPARATE = popart.SGDAccumulatorAndMomentum.Separate
OPTIMIZERS = {
    "const": (popart.ConstSGD(0.05), []),
    "momentum": (popart.SGD(MOMENTUM | {"defaultVelocityScaling": (4, True)}), ["Accl"]),
    "separate": (popart.SGD(MOMENTUM, accumulatorAndMomentum=SEPARATE), ["Accl1"]),
    "half": (popart.Adam(RATE, accl1_type=HALF), ["Accl1", "Accl2", "Step"]),
    **{m.name: (popart.Adam(RATE, m), ["Accl1", "Accl2", "Step"]) for m in popart.AdamMode},
    **{
        m.name: (popart.Adaptive(MOMENTUM, m), ["Accl1", "Accl3", *["Accl2"] * (m > MODES.RMSProp)])
        for m in MODES
    },
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_five_steps_a_save_and_five_more_are_ten(name, tmp_path):
    (optimizer, prefixes), path = OPTIMIZERS[name], tmp_path / "saved.onnx"
    trained(first := training(optimizer), X[:5])
    first.modelToHost(path)
    saved = {tensor.name: tensor for tensor in onnx.load(path).graph.initializer}
    assert saved.keys() == {"w", *(f"{prefix}___w" for prefix in prefixes)}
    assert len(saved["w"].float_data) == 3
    assert name != "half" or saved["Accl1___w"].data_type == onnx.TensorProto.FLOAT16
    reset = training(optimizer)
    reset.resetHostWeights(path)
    reset.weightsFromHost()
    ten = trained(training(optimizer), X)
    for resumed in (training(optimizer, path), reset):
        np.testing.assert_array_equal(trained(resumed, X[5:]), ten)
    session_of(model(), ["Mul:0"], constantWeights=False).resetHostWeights(path)


def test_state_and_hyperparameters_can_be_anchors():
    optimizer = popart.SGD(RATE | {"defaultMomentum": (0.5, True), "lossScaling": (4, False)})
    optimizer.insertSpecific("w", {"learningRate": (0.25, True)})
    expected = {
        popart.reservedAcclPrefix() + "w": 2 * X[0] ** 2 * W,
        popart.reservedLossScalingPrefix() + "FLOAT": 4,
        popart.reservedDefaultLearningRatePrefix() + "FLOAT": 0.05,
        popart.reservedSpecificScaledLearningRate1Prefix() + "w": 0.25,
        popart.reservedDefaultDampeningScaleFactor1Prefix() + "FLOAT": 1 / 4,
    }
    found = step(training(optimizer, anchors=expected), {"x": X[0]})
    for id, value in expected.items():
        np.testing.assert_allclose(found[id], value, 1e-6, err_msg=id)
    with pytest.raises(popart.popart_exception, match="Accl2___w' not in Ir"):
        training(optimizer, anchors=["Accl2___w"])


def test_the_accumulator_can_be_an_anchor():
    fields = {"enableGradientAccumulation": True, "accumulationFactor": 3}
    session = training(popart.ConstSGD(0.1), anchors=["Accum___w"], **fields)
    found = step(session, {"x": X[:3]})["Accum___w"]
    np.testing.assert_allclose(found[:2], np.cumsum(2 * X[:2] ** 2 * W, 0), 1e-6)


def test_the_loss_scaling_can_change_between_steps():
    def adam(scale):
        return popart.Adam(RATE | {"lossScaling": (scale, False)})

    session = training(adam(2), anchors=["Gradient___w"])
    w = trained(session, X[:5])
    session.updateOptimizerFromHost(adam(16))
    np.testing.assert_allclose(step(session, {"x": X[5]})["Gradient___w"], 32 * X[5] ** 2 * w, 1e-5)
    np.testing.assert_allclose(trained(session, X[6:]), trained(training(adam(2)), X), 1e-5)


CLIP = [popart.ClipNormSettings.clipAllWeights(2.0)]
SCALED = RATE | {"lossScaling": (8, True), "defaultWeightDecay": (0.1, True)}


def clipped(x):
    return x * min(1, 2 / np.linalg.norm(x))


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("momentum", [0, 0.5])
def test_sgd_clips_its_scaled_velocity_or_else_its_scaled_gradient(momentum, accumulation):
    values = SCALED | {"defaultMomentum": (momentum, True), "defaultVelocityScaling": (4, True)}
    fields = {"enableGradientAccumulation": accumulation > 1, "accumulationFactor": accumulation}
    session = training(popart.SGD(values, CLIP, SEPARATE), **fields)
    w, v, batches = W.astype(float), 0, X.reshape(-1, accumulation, 3)
    for x in batches:
        g = (2 * x * x * w).sum(0)
        v = momentum * v + g + 0.1 * w
        w = w - 0.05 * (clipped(4 * v) / 4 if momentum else clipped(8 * g) / 8 + 0.1 * w)
    np.testing.assert_allclose(trained(session, batches), w, 1e-5)


@pytest.mark.parametrize("decay", popart.WeightDecayMode)
def test_adam_clips_what_its_moments_read(decay):
    optimizer = popart.Adam(SCALED, popart.AdamMode.AdamNoBias, decay, clip_norm_settings=CLIP)
    w, m, v, is_decay = W.astype(float), 0, 0, decay == popart.WeightDecayMode.Decay
    for x in X:
        g = clipped(2 * x * x * w + (0 if is_decay else 0.1 * w))
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w = w - 0.05 * (m / (np.sqrt(v) + 1e-6) + is_decay * 0.1 * w)
    np.testing.assert_allclose(trained(training(optimizer), X), w, 1e-4, 1e-4)


@pytest.mark.parametrize("is_specific", [False, True])
@pytest.mark.parametrize("adaptive", [False, True])
def test_variable_hyperparameters_can_rise_from_zero(adaptive, is_specific):
    def optimizer(momentum, decay, *own):
        values = {"defaultMomentum": (momentum, False), "defaultWeightDecay": (decay, False)}
        made = popart.SGD(RATE | values, accumulatorAndMomentum=SEPARATE)
        if adaptive:
            mode = MODES.AdaGrad, popart.WeightDecayMode.L2Regularization
            made = popart.Adaptive(RATE | values, *mode)
        if is_specific:
            made.insertSpecific("w", dict(own))
        return made

    session = training(optimizer(0, 0))
    trained(session, X[:1])
    session.updateOptimizerFromHost(optimizer(0.9, 0.1, ("momentum", (0.9, False))))
    w, v, squares = W.astype(float), 0, 0
    for x, momentum, decay in zip(X, (0, 0.9, 0.9), (0, 0.1, 0.1), strict=False):
        g = 2 * x * x * w + decay * w
        squares += g * g
        v = momentum * v + (g / (np.sqrt(squares) + 1e-6) if adaptive else g)
        w = w - 0.05 * v
    np.testing.assert_allclose(trained(session, X[1:3]), w, 1e-5)


def test_a_session_has_no_masters_no_scaling_of_its_own_no_questions_and_no_patterns():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT16", [1], "x")
    y = builder.aiOnnx.div([x, builder.addInitializedInputTensor(np.float16([2]), "w")])
    builder.aiOnnx.reducesumsquare([y], keepdims=0)
    executable = training(optimizer := popart.ConstSGD(0.1), builder).executable
    assert executable.report()["trained"] == ["w"]
    assert not [name for name in executable.optimizer_state() if "master" in name or "scal" in name]
    optimizer.insertSpecific("*", {"learningRate": (1, True)})
    with pytest.raises(popart.popart_exception, match="which is no weight"):
        training(optimizer, builder)
