"""Trains a small convolutional network on scikit-learn's digits, and writes it as ONNX.

pip install '.[examples]'
python examples/train_digits.py [digits.onnx]
"""

import sys

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ipuc

BATCH, EPOCHS, LEARNING_RATE = 32, 12, 0.01

NETWORK = """
<ir_version: 10, opset_import: ["" : 21]>
digits (float[batch, 1, 8, 8] images, int64[batch] labels) => (float[batch, 10] logits, float loss)
{
    conv1 = Conv<pads = [1, 1, 1, 1]>(images, w1, b1)
    relu1 = Relu(conv1)
    conv2 = Conv<pads = [1, 1, 1, 1]>(relu1, w2, b2)
    relu2 = Relu(conv2)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(relu2)
    features = Flatten(pooled)
    logits = Gemm<transB = 1>(features, w3, b3)
    loss = SoftmaxCrossEntropyLoss(logits, labels)
}
"""


def untrained_model(rng):
    model = onnx.parser.parse_model(NETWORK)
    for layer, shape in enumerate([(8, 1, 3, 3), (16, 8, 3, 3), (10, 256)], 1):
        weights = rng.normal(scale=np.sqrt(2 / np.prod(shape[1:])), size=shape)
        for name, value in ((f"w{layer}", weights), (f"b{layer}", np.zeros(shape[0]))):
            model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    return model


def main(path="digits.onnx"):
    rng, digits = np.random.default_rng(0), load_digits()
    images, test_images, labels, test_labels = train_test_split(
        np.float32(digits.images[:, None] / 16), np.int64(digits.target), random_state=0
    )

    trainer = ipuc.compile(
        untrained_model(rng), dims={"batch": BATCH}, loss="loss", optimizer=ipuc.Adam(LEARNING_RATE)
    )
    for epoch in track(range(EPOCHS), "Training"):
        trainer.set_learning_rate(LEARNING_RATE * (1 - epoch / EPOCHS))
        order = rng.permutation(len(images))
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            trainer.run({"images": images[batch], "labels": labels[batch]})
    trainer.save_onnx(path)

    test = {"images": test_images, "labels": test_labels}
    predicted = ipuc.compile(path, dims={"batch": len(test_images)}).run(test)["logits"].argmax(1)
    (logits,) = onnxruntime.InferenceSession(path).run(["logits"], test)
    print(f"test accuracy: {np.mean(predicted == test_labels):.1%}")
    print(f"onnxruntime agrees on {np.sum(logits.argmax(1) == predicted)} of {len(predicted)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
