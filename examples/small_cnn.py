"""Writes small_cnn.onnx, a residual classifier for 32x32 images with random weights."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

NETWORK = """
<ir_version: 10, opset_import: ["": 21]>
small_cnn (float[batch, 3, 32, 32] image) => (float[batch, 10] probabilities) {
    [stem] stem = Conv<pads = [1, 1, 1, 1]>(image, stem_weight)
    [stem_norm] normed = BatchNormalization(stem, scale, shift, mean, variance)
    [stem_relu] active = Relu(normed)
    [pool] pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
    [block_conv] block = Conv<pads = [1, 1, 1, 1]>(pooled, block_weight, block_bias)
    [block_add] residual = Add(block, pooled)
    [block_relu] features = Relu(residual)
    [down_conv] down = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(features, down_weight)
    [down_relu] deep = Relu(down)
    [average] averaged = GlobalAveragePool(deep)
    [flatten] flat = Flatten(averaged)
    [classifier] logits = Gemm<transB = 1>(flat, class_weight, class_bias)
    [softmax] probabilities = Softmax(logits)
}
"""
WEIGHTS = {
    "stem_weight": (16, 3, 3, 3),
    "scale": (16,),
    "shift": (16,),
    "mean": (16,),
    "variance": (16,),
    "block_weight": (16, 16, 3, 3),
    "block_bias": (16,),
    "down_weight": (32, 16, 3, 3),
    "class_weight": (10, 32),
    "class_bias": (10,),
}


def build() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(NETWORK)
    for name, shape in WEIGHTS.items():
        if len(shape) == 1:
            values = random.uniform(0.5, 1, shape)
        else:
            values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.checker.check_model(model, full_check=True)
    return model


if __name__ == "__main__":
    onnx.save(build(), Path(__file__).with_suffix(".onnx"))
