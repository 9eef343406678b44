"""The session options that change how a model runs, and weights for groups of replicas."""

import runpy
import warnings

import numpy as np
import pytest

import ipuc
from ipuc import popart
from ipuc.frontend.popart.options import FIELDS

from support import ROOT, assert_same, normal
from support.popart import F32, options, session_of, step, weights_of

MANUAL = {"virtualGraphMode": popart.VirtualGraphMode.Manual}
PIPELINED = MANUAL | {"enablePipelining": True, "ipus": 3}
ACCUMULATING = {"enableGradientAccumulation": True, "accumulationFactor": 6}
WEIGHTS = np.random.default_rng(3).normal(0, 0.4, (6, 8, 8)).astype(F32)


def network(stages=(0, 1, 2), dtype=F32):
    """Two layers on each of three IPUs. Returns the builder, the last layer's id and the loss's."""
    builder = popart.Builder()
    y = builder.addInputTensor(popart.TensorInfo(dtype, [32, 8]), "x")
    for n, w in enumerate(WEIGHTS):
        with builder.virtualGraph(n // 2), builder.pipelineStage(stages[n // 2]):
            y = builder.aiOnnx.matmul(
                [y, builder.addInitializedInputTensor(w.astype(dtype), f"w{n}")]
            )
            y = builder.aiOnnx.tanh([builder.aiOnnx.sin([y])])
            if n == 2:
                (y,) = builder.checkpointOutput([y])
            if n == 5:
                return builder, y, builder.aiGraphcore.l1loss([y], 1.0)


def forward(x):
    for w in WEIGHTS:
        x = np.tanh(np.sin(x @ w))
    return x


def test_every_field_takes_its_default_in_silence():
    builder, y, _ = network()
    defaults = {name: value for fields in FIELDS.values() for name, value in fields.items()}
    with warnings.catch_warnings(action="error"):
        session_of(builder, [y], **defaults, defaultPrefetchBufferingDepth=1)


def test_nested_settings_are_objects_of_each_session_s_own():
    made = options()
    made.weightTensorLocationSettings.location.storage = popart.TensorStorage.OffChip
    made.engineOptions["a"] = "b"
    fresh, sharded = options(), popart.ReplicatedTensorSharding.On
    assert fresh.activationTensorLocationSettings == fresh.weightTensorLocationSettings
    assert made.activationTensorLocationSettings != made.weightTensorLocationSettings
    assert not made.gclOptions and getattr(popart.MergeVarUpdateType, "None") == made.mergeVarUpdate
    assert popart.TensorLocation(popart.TensorStorage.OnChip, sharded).serialize() == [0, 0, 0, 1]
    with pytest.raises(AttributeError):
        made.batchSerializationSettings.facter = 2
    builder, y, _ = network()
    with pytest.warns(ipuc.CompileWarning, match="batchSerializationSettings"):
        session_of(builder, [y], batchSerializationSettings=popart.BatchSerializationSettings(4))


def test_pipelined_inference_overlaps_and_gives_the_same_values():
    (builder, y, _), x = network(), normal(8, 32, 8)
    with warnings.catch_warnings(action="error"):
        pipelined = session_of(builder, [y], batches=8, **PIPELINED)
    np.testing.assert_allclose(step(pipelined, {"x": x})[y], forward(x), atol=1e-5)
    sharded = session_of(builder, [y], batches=8, ipus=3, **MANUAL)
    assert pipelined.getCycleCount() < 0.75 * sharded.getCycleCount()


@pytest.mark.parametrize("replicas", [1, 2])
def test_pipelined_training_with_recomputation_gives_the_weights_of_one_ipu(replicas):
    (builder, _, loss), x = network(), normal(2, 6, replicas, 32, 8)
    shared = ACCUMULATING | {"enableReplicatedGraphs": True, "replicatedGraphCount": replicas}
    arguments = (
        builder,
        [loss, "w0", "Gradient___w1"],
        loss,
        popart.Adam({"defaultEps": (0.1, True)}),
        2,
    )
    plain = session_of(*arguments, ipus=replicas, **shared)
    shared |= PIPELINED | {
        "ipus": 3 * replicas,
        "autoRecomputation": popart.RecomputationType.Pipeline,
    }
    pipelined = session_of(*arguments, **shared)
    report = pipelined.executable.report()
    assert report["micro_batches"] == 6 and report["recomputed_nodes"]
    assert "Tanh:0/2" not in report["recomputed_nodes"]
    expected = step(plain, {"x": x})
    for id, found in step(pipelined, {"x": x}).items():
        np.testing.assert_allclose(found, expected[id], atol=1e-5, err_msg=id)


@pytest.mark.parametrize(
    ("fields", "stages", "cause"),
    [
        ({"virtualGraphMode": popart.VirtualGraphMode.Off}, (0, 1, 2), "virtualGraphMode"),
        ({"ipus": 1}, (0, 1, 2), "more than 1 IPU"),
        ({}, (0, 2, 1), "consumed in an earlier pipeline stage"),
        ({"accumulationFactor": 4}, (0, 1, 2), r"at least the number of pipeline stages \(5\)"),
        ({"enableGradientAccumulation": False, "accumulationFactor": 1}, (0, 1, 2), "in flight"),
    ],
)
def test_a_pipeline_that_cannot_be_is_refused(fields, stages, cause):
    builder, _, loss = network(stages)
    with pytest.raises(popart.popart_exception, match=cause):
        session_of(builder, [], loss, popart.ConstSGD(1), 8, **PIPELINED | ACCUMULATING | fields)


@pytest.mark.parametrize(
    ("mode", "deviation"), [("Zeros", 0), ("RandomNormal", 1), ("RandomUniform", 0.58)]
)
def test_synthetic_data_is_not_streamed(mode, deviation):
    builder, y, loss = network()
    synthetic = {"syntheticDataMode": popart.SyntheticDataMode[mode]}
    session = session_of(builder, [y], **synthetic)
    x = session.executable.state()["x"]
    assert x.std() == pytest.approx(deviation, abs=0.12)
    assert session.executable.report()["time"]["bytes_to_device"] == 0
    np.testing.assert_allclose(step(session, {})[y], forward(x), atol=1e-5)
    fields = PIPELINED | ACCUMULATING | synthetic
    session_of(builder, [loss], loss, popart.ConstSGD(1), **fields).run(popart.PyStepIO({}, {}))


def test_floating_point_checks_stop_a_run_that_divides_by_zero():
    builder = popart.Builder()
    y = builder.aiOnnx.reciprocal([builder.addInputTensor("FLOAT", [2], "x")])
    session = session_of(builder, [y], enableFloatingPointChecks=True)
    assert step(session, {"x": F32([2, 4])})[y].tolist() == [0.5, 0.25]
    with pytest.raises(popart.poplar_runtime_error, match="Reciprocal"):
        step(session, {"x": F32([2, 0])})


def test_stochastic_rounding_lets_small_updates_add_up():
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones(4096, np.float16))
    loss = builder.aiOnnx.reducesum([w], keepdims=0)
    for is_on, expected in ((False, 1), (True, 1 - 20e-4)):
        session = session_of(
            builder, [w], loss, popart.ConstSGD(1e-4), 20, enableStochasticRounding=is_on
        )
        assert step(session, {})[w][-1].mean(dtype=float) == pytest.approx(expected, abs=1e-4)


def test_automatic_loss_scaling_recovers_from_an_overflow():
    builder, _, loss = network(dtype=np.float16)
    optimizer, scale = popart.SGD({"lossScaling": (2.0**18, False)}), "lossScaling_FLOAT"
    settings = popart.AutomaticLossScalingSettings(enabled=True)
    session = session_of(
        builder, [scale, "w0"], loss, optimizer, 8, automaticLossScalingSettings=settings
    )
    found = step(session, {"x": normal(8, 32, 8, dtype=np.float16)})
    assert found[scale][-1] <= 2.0**15
    assert np.isfinite(found["w0"]).all() and (found["w0"][-1] != found["w0"][0]).any()


def test_strided_group_norm():
    builder, x, (scale, bias) = popart.Builder(), normal(2, 6, 5), normal(2, 6)
    constants = [builder.aiOnnx.constant(each) for each in (scale, bias)]
    y, *_ = builder.aiGraphcore.groupnormalization(
        [builder.addInputTensor("FLOAT", x.shape, "x"), *constants], 2
    )
    expected = np.empty_like(x)
    for group in range(2):
        own = x[:, group::2]
        centred = own - own.mean((1, 2), keepdims=True)
        expected[:, group::2] = centred / np.sqrt(own.var((1, 2), keepdims=True) + 1e-5)
    found = step(session_of(builder, [y], groupNormStridedChannelGrouping=True), {"x": x})[y]
    np.testing.assert_allclose(found, expected * scale[:, None] + bias[:, None], atol=1e-5)


def test_execution_phases_keep_the_weights_off_the_chip():
    builder, x, w = popart.Builder(), normal(4, 256), normal(256, 256) / 16
    y = builder.addInputTensor("FLOAT", x.shape, "x")
    for phase in range(2):
        with builder.executionPhase(phase), builder.virtualGraph(phase):
            y = builder.aiOnnx.matmul([y, builder.addInitializedInputTensor(w + phase)])
    session = session_of(
        builder, [y], ipus=2, virtualGraphMode=popart.VirtualGraphMode.ExecutionPhases
    )
    assert session.executable.report()["host_transfers"]["remote_loads"]["bytes"] == 2 * w.nbytes
    np.testing.assert_allclose(step(session, {"x": x})[y], x @ w @ (w + 1), atol=1e-4)


def test_every_n_counts_micro_batches():
    (builder, y, loss), x = network(), normal(4, 32, 8)
    fields = ACCUMULATING | {"accumulationFactor": 2}
    session = session_of(
        builder, {y: popart.AnchorReturnType("EveryN", 2)}, loss, popart.ConstSGD(0), 2, **fields
    )
    np.testing.assert_allclose(step(session, {"x": x})[y], forward(x)[1::2], atol=1e-5)


@pytest.mark.parametrize(
    ("type", "groups"),
    [
        ("Consecutive", [[0, 1], [2, 3]]),
        ("Orthogonal", [[0, 2], [1, 3]]),
        ("Ungrouped", [[0], [1], [2], [3]]),
    ],
)
def test_each_group_of_replicas_trains_its_own_weight(type, groups, tmp_path):
    group = popart.CommGroup(popart.CommGroupType[type], len(groups[0]))
    settings = popart.VariableSettings(group, popart.VariableRetrievalMode.AllReplicas)
    assert settings.groups(4) == groups and settings.numReplicasReturningVariable(4) == 4
    builder, w, x = popart.Builder(), normal(*settings.shapeOnHost([3], 4)), normal(4, 3)
    ids = (
        builder.addInputTensor("FLOAT", [3], "x"),
        builder.addInitializedInputTensor(w, settings, "w"),
    )
    y = builder.aiOnnx.mul(list(ids))
    assert builder.getTensorShape(y) == [3]
    loss, own = (
        builder.aiOnnx.reducesum([y], keepdims=0),
        [n for r in range(4) for n, g in enumerate(groups) if r in g],
    )
    fields = {"enableReplicatedGraphs": True, "replicatedGraphCount": 4, "ipus": 4}
    np.testing.assert_allclose(step(session_of(builder, [y], **fields), {"x": x})[y], x * w[own])
    optimizer = popart.SGD({"defaultLearningRate": (1, True), "defaultMomentum": (0.5, True)})
    step(session := session_of(builder, [y], loss, optimizer, **fields), {"x": x})
    session.modelToHost(tmp_path / "m.onnx")
    step(session := session_of(tmp_path / "m.onnx", [y], loss, optimizer, **fields), {"x": x})
    expected = w - 2.5 * np.array([x[members].sum(0) for members in groups])
    np.testing.assert_allclose(weights_of(session, w=(4, 3))["w"], expected[own], atol=1e-5)


def test_the_example_that_pipelines_gives_the_weights_of_one_ipu():
    example = runpy.run_path(str(ROOT / "examples" / "pipeline_popart.py"))
    (expected, _), (found, report) = map(example["train"], (False, True))
    assert len(report["ipus"]["each"]) == 3 and report["recomputed_nodes"]
    for id, initial in example["network"]()[-1].items():
        assert abs(expected[id] - initial).max() > 1e-3
        np.testing.assert_allclose(found[id], expected[id], atol=1e-6)


def test_the_optimizer_s_location_and_io_tiles_take_effect():
    def trained(**more):
        builder, _, loss = network()
        optimizer = popart.SGD({"defaultMomentum": (0.9, True)})
        replicas = {"enableReplicatedGraphs": True, "replicatedGraphCount": 2, "ipus": 6}
        fields = PIPELINED | ACCUMULATING | replicas | more
        session = session_of(builder, [loss], loss, optimizer, 2, **fields)
        for batch in batches:
            step(session, {"x": batch})
        session.weightsToHost()
        held = {id: np.empty((8, 8), F32) for id in ("w0", "w5", "Accl___w0")}
        session.readWeights(popart.PyWeightsIO(held))
        return held, session.executable

    batches = normal(2, 2, 6, 2, 32, 8)
    off_chip = popart.TensorLocation(
        popart.TensorStorage.OffChip, popart.ReplicatedTensorSharding.On
    )
    merged = popart.ReplicatedCollectivesSettings(True, True, True, True)
    with warnings.catch_warnings(action="error"):
        found, exe = trained(
            optimizerStateTensorLocationSettings=popart.TensorLocationSettings(off_chip),
            replicatedCollectivesSettings=merged,
            numIOTiles=1,
        )
    report = exe.report()
    assert report["io_tiles"] == 1
    assert report["host_transfers"]["remote_loads"]["bytes"] == WEIGHTS.nbytes / 2
    assert_same(found, trained()[0])
