"""Trains a small convolutional network on scikit-learn's digits, as a PopART script does.

A TrainingSession takes several batches in each step. After each epoch its weights go to an
InferenceSession, which is compiled only once.
"""

import tempfile
from pathlib import Path

import numpy as np
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from ipuc import popart

BATCH, BATCHES_PER_STEP, EPOCHS = 32, 7, 10


def network(batch):
    """The model, and the ids of its images, labels, probabilities and loss."""
    builder, random = popart.Builder(), np.random.default_rng(0)
    ops = builder.aiOnnx

    def weight(shape, fan_in):
        values = random.normal(0, np.sqrt(2 / fan_in), shape)
        return builder.addInitializedInputTensor(values.astype(np.float32))

    def bias(size):
        return builder.addInitializedInputTensor(np.zeros(size, np.float32))

    images = builder.addInputTensor(popart.TensorInfo("FLOAT", [batch, 1, 8, 8]))
    labels = builder.addInputTensor(popart.TensorInfo("INT32", [batch]))
    x = ops.relu([ops.conv([images, weight((16, 1, 3, 3), 9), bias(16)], pads=[1, 1, 1, 1])])
    (x,) = ops.maxpool([x], num_outputs=1, kernel_shape=[2, 2], strides=[2, 2])
    logits = ops.gemm([ops.flatten([x]), weight((256, 10), 256), bias(10)])
    probabilities = ops.softmax([logits])
    loss = builder.aiGraphcore.nllloss([probabilities, labels])
    return builder.getModelProto(), images, labels, probabilities, loss


def main():
    digits = load_digits()
    pixels = (digits.images[:, None] / 16).astype(np.float32)
    train_x, test_x, train_y, test_y = train_test_split(
        pixels, digits.target.astype(np.int32), test_size=0.25, random_state=0
    )
    device = popart.DeviceManager().createIpuModelDevice({"tilesPerIPU": 16})

    model, images, labels, probabilities, loss = network(BATCH)
    training = popart.TrainingSession(
        fnModel=model,
        dataFlow=popart.DataFlow(BATCHES_PER_STEP, {loss: popart.AnchorReturnType("All")}),
        loss=loss,
        optimizer=popart.Adam({"defaultLearningRate": (0.01, True)}),
        deviceInfo=device,
    )
    options = popart.SessionOptions()
    options.constantWeights = False
    inference = popart.InferenceSession(
        fnModel=network(len(test_x))[0],
        dataFlow=popart.DataFlow(1, {probabilities: popart.AnchorReturnType("Final")}),
        deviceInfo=device,
        userOptions=options,
    )
    training.prepareDevice()
    inference.prepareDevice()
    training.weightsFromHost()
    losses, predictions = training.initAnchorArrays(), inference.initAnchorArrays()

    random, step_size = np.random.default_rng(1), BATCH * BATCHES_PER_STEP
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = str(Path(folder) / "digits.onnx")
        for epoch in track(range(1, EPOCHS + 1), "Training"):
            order = random.permutation(len(train_x))
            for step in order[: len(order) // step_size * step_size].reshape(-1, step_size):
                training.run(
                    popart.PyStepIO({images: train_x[step], labels: train_y[step]}, losses)
                )
            training.modelToHost(checkpoint)
            inference.resetHostWeights(checkpoint)
            inference.weightsFromHost()
            inference.run(popart.PyStepIO({images: test_x}, predictions))
            accuracy = np.mean(predictions[probabilities].argmax(1) == test_y)
            print(f"epoch {epoch}: loss {losses[loss].mean():.3f}, test accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
