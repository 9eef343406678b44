"""The contrib activations, normalisations and products, and the old experimental ops."""

import numpy as np
import pytest

import ipuc

from support import check_model, make_model, node, normal, reference
from support.contrib import Weight, check_contrib, contrib_model

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float16])


@each_float
def test_gelus(dtype):
    x, bias = normal(2, 3, 8, dtype=dtype) * 3, normal(8, dtype=dtype)
    check_contrib("Gelu", [x])
    check_contrib("BiasGelu", [x, Weight(bias)])
    check_contrib("FastGelu", [x])
    check_contrib("FastGelu", [x, bias])
    for attributes in ({}, {"alpha": 1.0}, {"alpha": -0.5}):
        check_contrib("QuickGelu", [x], **attributes)


@each_float
@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_layer_norms(op, dtype):
    x, is_rms = normal(2, 3, 8, dtype=dtype), op.startswith("Simplified")
    check_contrib(op, [x, normal(8, dtype=dtype)], opset=12)
    weights = [normal(3, 8, dtype=dtype) for _ in range(2 - is_rms)]
    outputs = range(3 - is_rms)
    check_contrib(op, [x, *weights], outputs, opset=16, axis=1, epsilon=0.5, stash_type=1)


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_a_norm_gives_the_type_of_its_scale(op):
    check_contrib(op, [normal(3, 8), normal(8, dtype=np.float16)], opset=14)
    check_contrib(op, [normal(3, 8, dtype=np.float16), normal(8)], opset=14, tolerance=1e-3)


@each_float
@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_norms(op, dtype):
    x, skip = normal(2, 2, 3, 8, dtype=dtype)
    gamma, *rest = normal(2 if "Simplified" in op else 3, 8, dtype=dtype)
    check_contrib(op, [x, skip, gamma])
    check_contrib(op, [x, skip[:1], gamma, *rest], (0, 3), epsilon=0.5)
    operands = [x, skip[0], gamma, *[None] * (len(rest) - 1), rest[-1]]
    # The statistics are float32, but of a sum that is rounded to the type of the data.
    check_contrib(op, operands, range(4), tolerance=10 * np.finfo(dtype).eps)
    check_contrib(op, [x[0], skip[0], Weight(gamma), Weight(rest[0])])


@each_float
def test_embed_layer_norm(dtype):
    ids, segment_ids = np.int32([[1, 5, 2], [6, 0, 3]]), np.int32([[0, 0, 1], [0, 1, 1]])
    words, positions, segments = (Weight(normal(n, 8, dtype=dtype)) for n in (7, 5, 2))
    gamma, beta = normal(2, 8, dtype=dtype)
    mask, op = np.int32([[1, 1, 0], [0, 1, 0]]), "EmbedLayerNormalization"
    check_contrib(op, [ids, None, words, positions, None, gamma, beta], (0, 1))
    whole = [ids, segment_ids, words, positions, segments, gamma, beta, mask]
    check_contrib(op, whole, range(3), epsilon=0.5, mask_index_type=1)
    check_contrib(op, [*whole, ids % 5], range(3))
    check_contrib(op, [*whole, ids[:1] % 5], range(2))


@each_float
@pytest.mark.parametrize(("channels_last", "activation"), [(1, 1), (0, 0)])
def test_group_norm(dtype, channels_last, activation):
    # onnxruntime has no CPU kernel for it, so it computes the standard op.
    x, (gamma, beta) = normal(2, 6, 3, 4, dtype=dtype), normal(2, 6)
    feeds = {"x": np.float32(x), "g": gamma, "b": beta}
    standard = node("GroupNormalization", "x g b", "y", num_groups=3, epsilon=0.1)
    y = reference(make_model([standard], feeds), feeds)["y"]
    y = y / (1 + np.exp(-y)) if activation else y
    x, y = (np.moveaxis(image, 1, 3 if channels_last else 1) for image in (x, y))
    attributes = {"channels_last": channels_last, "activation": activation}
    model, feeds = contrib_model("GroupNorm", [x, gamma, beta], groups=3, epsilon=0.1, **attributes)
    check_model(model, feeds, expected={"y0": y.astype(dtype)}, tiles=8)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, None) for name in (None, "Relu", "Tanh", "Sigmoid")),
        *(("LeakyRelu", [0.2]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])),
    ],
)
def test_fused_conv(activation, parameters):
    operands = [normal(1, 4, 5, 5), Weight(normal(2, 4, 3, 3)), normal(2), normal(1, 2, 3, 3)]
    check_contrib("FusedConv", operands, activation=activation, activation_params=parameters)


@each_float
def test_the_window_of_a_fused_conv(dtype):
    operands = [normal(2, 4, 7, 6, dtype=dtype), normal(6, 2, 3, 2, dtype=dtype)]
    common = {"activation": "Relu", "group": 2, "strides": [2, 1], "kernel_shape": [3, 2]}
    check_contrib("FusedConv", operands, pads=[1, 0, 2, 1], dilations=[1, 2], **common)
    check_contrib("FusedConv", operands, auto_pad="SAME_LOWER", **common)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        *((name, "") for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *((name, "alpha") for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", "alpha gamma"),
    ],
)
def test_fused_gemm(activation, parameters):
    given = {f"activation_{name}": 0.3 + i for i, name in enumerate(parameters.split())}
    check_contrib("FusedGemm", [normal(3, 4), normal(4, 5)], activation=activation, **given)


@each_float
def test_the_product_of_a_fused_gemm(dtype):
    operands = [normal(*shape, dtype=dtype) for shape in ((4, 3), (5, 4), (5,))]
    check_contrib("FusedGemm", operands, activation="Relu", transA=1, transB=1, alpha=0.5, beta=2.0)


@each_float
@pytest.mark.parametrize(
    ("left", "right", "attributes"),
    [
        ((2, 3, 4), (4, 5), {}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1, "alpha": 0.25}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((4, 2, 3), (2, 4, 5), {"transBatchA": 1, "transA": 1, "alpha": 3.0}),
        ((4,), (5, 4), {"transA": 1, "transB": 1}),
    ],
)
def test_fused_matmul(dtype, left, right, attributes):
    operands = [normal(*shape, dtype=dtype) for shape in (left, right)]
    check_contrib("FusedMatMul", operands, **attributes)


def test_experimental_ops():
    x = normal(2, 3, 6, 7)
    check_contrib("Affine", [x], opset=7, alpha=2.0, beta=-1.0)
    check_contrib("ImageScaler", [x], opset=7, scale=0.5, bias=[1.0, 2.0, 3.0])
    check_contrib("Crop", [x], opset=7, border=[1, 2, 3, 0])
    check_contrib("Crop", [x], opset=7, border=[1, 2, 0, 0], scale=[3, 2])


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Crop", {"border": [1, 2, 0, 0], "scale": [5, 2]}, "crops beyond an axis of 6"),
        ("ImageScaler", {"bias": [1.0]}, "with 1 channels"),
    ],
)
def test_bad_attributes_are_refused(op, attributes, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.compile(contrib_model(op, [normal(2, 3, 6, 7)], opset=7, **attributes)[0])
