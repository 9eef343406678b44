"""PopART's replicated graphs and collectives. The expected values are formulas."""

import numpy as np
import pytest

from ipuc import popart

from support.popart import step

W = np.array([1.0, -2.0, 3.0], np.float32)
OPERATORS, GROUPS = popart.CollectiveOperator, popart.CommGroupType


def data(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def session_of(builder, flow, replicas, training=None, ipus=1, **fields):
    options = popart.SessionOptions()
    for name, value in {"replicatedGraphCount": replicas, **fields}.items():
        setattr(options, name, value)
    options.enableReplicatedGraphs = True
    device = popart.DeviceManager().createIpuModelDevice({"numIPUs": replicas * ipus})
    make = popart.TrainingSession if training else popart.InferenceSession
    model = builder.getModelProto()
    session = make(model, flow, deviceInfo=device, userOptions=options, **training or {})
    session.prepareDevice()
    session.weightsFromHost()
    return session


def check(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def shared_product():
    builder = popart.Builder()
    info = popart.TensorInfo("FLOAT", [3])
    shared = popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    x, s = builder.addInputTensor(info), builder.addInputTensor(info, shared)
    return builder, x, s, builder.aiOnnx.mul([x, s])


@pytest.mark.parametrize(
    "how, select",
    [
        (("All",), lambda y: y),
        (("EveryN", 2), lambda y: y[1::2]),
        (("Final",), lambda y: y[-1]),
        (("Sum",), lambda y: y.sum(0)),
    ],
)
def test_the_layout_of_a_step(how, select):
    builder, x, s, y = shared_product()
    session = session_of(builder, popart.DataFlow(4, {y: popart.AnchorReturnType(*how)}), 2)
    own, shared = data(4, 2, 3), data(4, 3)
    assert session.getInfo(y).shape() == [3]
    check(step(session, {x: own.reshape(8, 3), s: shared})[y], select(own * shared[:, None]))
    with pytest.raises(popart.popart_runtime_error, match="expected 12"):
        step(session, {x: own, s: own})


def test_callbacks_are_called_for_each_replica():
    builder, x, s, y = shared_product()
    own, shared, found = data(3, 2, 3), data(3, 3), np.zeros((3, 2, 3), np.float32)
    items = {x: iter(own.reshape(6, 3)), s: iter(shared), y: iter(found.reshape(6, 3))}

    def take(name, prefetch=False):
        return next(items[name])

    io = popart.PyStepIOCallback(take, lambda name: None, take, lambda name: None)
    session_of(builder, popart.DataFlow(3, [y]), 2).run(io)
    check(found, own * shared[:, None])


@pytest.mark.parametrize("reduction", ["Sum", "Mean"])
@pytest.mark.parametrize("accumulation, ipus", [(1, 1), (3, 1), (1, 2)])
def test_gradients_are_reduced_over_replicas(reduction, accumulation, ipus):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [3]))
    w = builder.addInitializedInputTensor(W)
    y = builder.aiOnnx.mul([x, w])
    with builder.virtualGraph(ipus - 1):
        loss = builder.aiOnnx.reducesum([builder.aiOnnx.mul([y, y])], keepdims=0)
    gradient = popart.reservedGradientPrefix() + w
    session = session_of(
        builder,
        popart.DataFlow(1, [gradient, loss, w]),
        2,
        {"loss": loss, "optimizer": popart.ConstSGD(0.1, loss_scaling=8)},
        ipus,
        virtualGraphMode=popart.VirtualGraphMode.Manual,
        enableGradientAccumulation=True,
        accumulationFactor=accumulation,
        accumulationAndReplicationReductionType=getattr(popart.ReductionType, reduction),
    )
    given = data(accumulation, 2, 3).squeeze()
    anchors, gradients = step(session, {x: given}), 2 * given**2 * W
    check(anchors[loss], ((given * W) ** 2).sum(-1))
    check(anchors[gradient], 8 * gradients)
    expected = W - 0.1 * getattr(np, reduction.lower())(gradients.reshape(-1, 3), 0)
    check(anchors[w].reshape(-1, 2, 3)[-1], np.stack([expected] * 2))
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({w: (weight := np.empty_like(W))}))
    check(weight, expected)


@pytest.mark.parametrize(
    "operator, reduce",
    [
        (None, lambda x: x.sum(0)),
        (OPERATORS.Mean, lambda x: x.mean(0)),
        (OPERATORS.Mul, lambda x: x.prod(0)),
        (OPERATORS.Min, lambda x: x.min(0)),
        (OPERATORS.Max, lambda x: x.max(0)),
        (OPERATORS.SquareAdd, lambda x: (x * x).sum(0)),
    ],
)
@pytest.mark.parametrize(
    "group, members",
    [
        (None, [[0, 1, 2, 3]]),
        (popart.CommGroup(GROUPS.Consecutive, 2), [[0, 1], [2, 3]]),
        (popart.CommGroup(GROUPS.Orthogonal, 2), [[0, 2], [1, 3]]),
        (popart.CommGroup(GROUPS.Ungrouped, 0), [[0], [1], [2], [3]]),
    ],
)
def test_collectives(operator, reduce, group, members):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [3, 3]))
    whole = builder.aiGraphcore.replicatedallreduce([x], operator, group)
    part = builder.aiOnnx.neg([builder.aiGraphcore.replicatedreducescatter([x], operator, group)])
    given = data(4, 3, 3)
    anchors = step(session_of(builder, popart.DataFlow(1, [whole, part]), 4), {x: given})
    for replicas in members:
        total, count = reduce(given[replicas]), len(replicas)
        check(anchors[whole][replicas], np.stack([total] * count))
        check(anchors[part][replicas], -np.pad(total.ravel(), (0, -9 % count)).reshape(count, -1))


def test_logical_operators_and_a_group_that_does_not_divide():
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("BOOL", [8]))
    every, some = (
        builder.aiGraphcore.replicatedallreduce([x], operator)
        for operator in (OPERATORS.LogicalAnd, OPERATORS.LogicalOr)
    )
    given = np.array(list(np.ndindex(2, 2, 2)), bool).T.copy()
    anchors = step(session_of(builder, popart.DataFlow(1, [every, some]), 3), {x: given})
    np.testing.assert_array_equal(anchors[every], [given.all(0)] * 3)
    np.testing.assert_array_equal(anchors[some], [given.any(0)] * 3)
    pairs = popart.CommGroup(GROUPS.Consecutive, 2)
    uneven = builder.aiGraphcore.replicatedallreduce([x], OPERATORS.LogicalOr, pairs)
    with pytest.raises(popart.popart_exception, match="groups of 2 do not divide 3 replicas"):
        session_of(builder, popart.DataFlow(1, [uneven]), 3)
