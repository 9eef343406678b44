"""A PopART script that shards, pipelines and recomputes, and trains as it does on one IPU."""

import numpy as np

from ipuc import popart

IPUS, LAYERS_PER_IPU, WIDTH, BATCH, MICRO_BATCHES, STEPS = 3, 2, 32, 64, 6, 5


def network():
    """The model, the ids of its features, labels and loss, and the initial weights by id."""
    builder, random, weights = popart.Builder(), np.random.default_rng(0), {}
    ops = builder.aiOnnx

    def dense(x):
        values = random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
        weights[weight := builder.addInitializedInputTensor(values)] = values
        return ops.matmul([x, weight])

    x = features = builder.addInputTensor(popart.TensorInfo("FLOAT", [BATCH, WIDTH]))
    labels = builder.addInputTensor(popart.TensorInfo("INT32", [BATCH]))
    for ipu in range(IPUS):
        with builder.virtualGraph(ipu), builder.pipelineStage(ipu):
            for _ in range(LAYERS_PER_IPU):
                x = ops.add([x, dense(ops.tanh([dense(x)]))])
    with builder.virtualGraph(IPUS - 1), builder.pipelineStage(IPUS - 1):
        loss = builder.aiGraphcore.nllloss([ops.softmax([x]), labels])
    return builder.getModelProto(), features, labels, loss, weights


def train(pipelined):
    """The weights after some steps, and the program's report."""
    model, features, labels, loss, weights = network()
    options = popart.SessionOptions()
    options.enableGradientAccumulation = True
    options.accumulationFactor = MICRO_BATCHES
    options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
    if pipelined:
        options.virtualGraphMode = popart.VirtualGraphMode.Manual
        options.enablePipelining = True
        options.autoRecomputation = popart.RecomputationType.Pipeline
    session = popart.TrainingSession(
        fnModel=model,
        dataFlow=popart.DataFlow(1, [loss]),
        loss=loss,
        optimizer=popart.SGD({"defaultLearningRate": (0.05, True), "defaultMomentum": (0.9, True)}),
        deviceInfo=popart.DeviceManager().createIpuModelDevice(
            {"numIPUs": IPUS if pipelined else 1}
        ),
        userOptions=options,
    )
    session.prepareDevice()
    session.weightsFromHost()
    anchors, random = session.initAnchorArrays(), np.random.default_rng(1)
    for _ in range(STEPS):
        x = random.standard_normal((MICRO_BATCHES, BATCH, WIDTH), np.float32)
        session.run(popart.PyStepIO({features: x, labels: np.int32(x.argmax(-1))}, anchors))
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO(weights))
    return weights, session.executable.report()


if __name__ == "__main__":
    (expected, _), (found, report) = train(pipelined=False), train(pipelined=True)
    difference = max(abs(found[id] - expected[id]).max() for id in expected)
    print(f"{len(report['ipus']['each'])} IPUs, {len(report['recomputed_nodes'])} nodes recomputed")
    print(f"largest difference from the weights of one IPU: {difference:.1e}")
