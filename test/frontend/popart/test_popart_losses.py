"""Softmax and `nllloss`, against the fused gradient (p - onehot) / rows."""

import numpy as np
import pytest

from ipuc import popart

from support import RANDOM, normal
from support.popart import Script, gradient

LOGITS = np.array([[0, 17], [0, 120], [1, 0], [3, 2]])
LABELS = np.array([0, 0, 1, 7], np.int32)


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("reduction", ["Sum", "Mean"])
def test_a_row_that_is_all_wrong_keeps_its_gradient(dtype, reduction):
    script = Script()
    x, labels = script.inputs(LOGITS.astype(dtype), LABELS)
    kind = getattr(popart.ReductionType, reduction)
    loss = script.builder.aiGraphcore.nllloss([script.onnx.softmax([x]), labels], kind, 7)
    _, found = script.run([loss, gradient(x)], train=True)
    expected = (softmax(LOGITS) - np.eye(2)[LABELS % 2]) * (LABELS != 7)[:, None]
    np.testing.assert_allclose(found, expected / (3 if reduction == "Mean" else 1), atol=1e-3)


def test_without_a_softmax_the_floor_bounds_the_gradient_and_does_not_stop_it():
    script = Script()
    p, labels = script.inputs(np.float32([[0, 1], [1e-8, 1], [0.5, 0.5]]), np.zeros(3, np.int32))
    loss = script.builder.aiGraphcore.nllloss([p, labels], popart.ReductionType.Sum)
    _, found = script.run([loss, gradient(p)], train=True)
    np.testing.assert_allclose(found, [[-1e10, 0], [-1e8, 0], [-2, 0]], 1e-6)


def test_a_classifier_from_normal_weights_follows_the_formula_and_learns():
    rows, features, classes, rate = 200, 100, 10, 0.2
    labels = RANDOM.integers(classes, size=rows).astype(np.int32)
    x, w = normal(classes, features)[labels] + normal(rows, features), normal(features, classes)
    builder = popart.Builder()
    inputs = {builder.addInputTensor(popart.TensorInfo(a)): a for a in (x, labels)}
    data, truth = inputs
    p = builder.aiOnnx.softmax(
        [builder.aiOnnx.matmul([data, builder.addInitializedInputTensor(w)])]
    )
    loss = builder.aiGraphcore.nllloss([p, truth])
    device = popart.DeviceManager().createIpuModelDevice({"tilesPerIPU": 16})
    flow, optimizer = popart.DataFlow(1, [p, loss]), popart.ConstSGD(rate)
    session = popart.TrainingSession(builder.getModelProto(), flow, loss, optimizer, device)
    session.prepareDevice()
    session.weightsFromHost()
    anchors, w = session.initAnchorArrays(), w.astype(float)
    assert (softmax(x @ w)[range(rows), labels] < 1e-7).mean() > 0.4
    for _ in range(120):
        session.run(popart.PyStepIO(inputs, anchors))
        expected = softmax(x @ w)
        picked = expected[range(rows), labels].clip(1e-7)
        np.testing.assert_allclose(anchors[loss], -np.log(picked).mean(), 1e-3)
        w -= rate * x.T @ (expected - np.eye(classes)[labels]) / rows
    assert (anchors[p].argmax(1) == labels).mean() >= 0.99
