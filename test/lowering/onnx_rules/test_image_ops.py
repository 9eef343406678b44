"""Ops that resample or regroup images, on the tiles, with drawn attributes."""

import random

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ipuc

from support import (
    RANDOM,
    assert_same,
    check_model,
    check_op,
    make_model,
    node,
    normal,
)
from support.host import node_model, run_on_host

TILES = {"tiles": 23}


@pytest.mark.parametrize("seed", range(18))
def test_resize(seed):
    r = random.Random(seed)
    mode = ("nearest", "linear", "cubic")[seed % 3]
    transformations = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": r.choice(transformations),
        "nearest_mode": r.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    sizes = np.array([2, 3, r.choice([4, 11, 32, 64]), r.choice([5, 16, 19, 32])])
    x = normal(2, 3, 16, 8)
    check_op("Resize", x, None, None, sizes, constants=[3], options=TILES, **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_whole_factor_needs_no_gather(mode):
    operands = normal(1, 3, 9, 7), None, np.float32([1, 1, 2, 3])
    assert "gather" not in check_op("Resize", *operands, constants=[2], mode=mode).ir("ipu")


@pytest.mark.parametrize("constants", [[3], [1, 3]])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_crops(mode, constants):
    roi = np.float32([0, 0, 0.13, -0.21, 1, 1, 0.82, 1.17])
    operands = normal(2, 3, 16, 9), roi, None, np.array([2, 3, 7, 12])
    settings = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
    check_op("Resize", *operands, constants=constants, options=TILES, mode=mode, **settings)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 3), ("linear", 2), ("cubic", 2)])
def test_grid_sample(mode, rank, padding):
    x, grid = normal(2, 3, *(9, 7, 4)[:rank]), normal(2, *(5, 11, 3)[:rank], rank)
    settings = {"mode": mode, "padding_mode": padding, "align_corners": int(padding == "border")}
    check_op("GridSample", x, grid, options=TILES, **settings)


@pytest.mark.parametrize("align", [0, 1])
def test_affine_grid(align):
    size = np.array([2, 1, 5, 9, 4])
    check_op("AffineGrid", normal(2, 3, 4), size, constants=[1], align_corners=align)


def boxes(count):
    starts = RANDOM.uniform(-4, 24, (count, 2))
    return np.hstack([starts, starts + RANDOM.uniform(0, 18, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize(("mode", "origin"), [("avg", "half_pixel"), ("max", "output_half_pixel")])
def test_roi_align(mode, origin, ratio):
    operands = normal(2, 5, 13, 17), boxes(7), RANDOM.integers(0, 2, 7)
    settings = {"output_height": 3, "output_width": 4, "spatial_scale": 0.5, "mode": mode}
    settings |= {"sampling_ratio": ratio, "coordinate_transformation_mode": origin}
    check_op("RoiAlign", *operands, options=TILES, **settings)


@pytest.mark.parametrize("image", [-1, 2])
def test_a_region_of_no_image_is_an_error(image):
    inputs = {"x": normal(2, 1, 4, 4), "r": boxes(1), "i": np.array([image])}
    model = make_model([node("RoiAlign", "x r i", "y", name="crop")], inputs)
    with pytest.raises(ipuc.Error, match="crop"):
        ipuc.compile(model, host_fallback=False).run(inputs)


def test_max_roi_pool():
    rois = np.hstack([RANDOM.integers(0, 2, (7, 1)).astype(np.float32), boxes(7)])
    x = normal(2, 5, 13, 17)
    check_op("MaxRoiPool", x, rois, options=TILES, pooled_shape=[3, 2], spatial_scale=0.5)


def test_deformable_convolution():
    x, weights = normal(2, 12, 9, 8), normal(4, 6, 3, 2)
    operands = x, weights, 2 * normal(2, 36, 5, 7), normal(4), normal(2, 18, 5, 7)
    settings = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    check_op("DeformConv", *operands, opset=22, options=TILES, group=2, offset_group=3, **settings)


def test_col2im():
    operands = normal(2, 3 * 15, 7 * 2), np.array([13, 9]), np.array([3, 5])
    settings = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    check_op("Col2Im", *operands, constants=[1, 2], options=TILES, **settings)


def test_max_unpool():
    inputs, window = {"x": normal(2, 3, 10, 14)}, {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [node("MaxPool", "x", "p i", **window), node("MaxUnpool", "p i", "y", **window)]
    check_model(make_model(nodes, inputs), inputs, **TILES)


def test_a_dilated_average_counts_what_ceil_mode_adds():
    settings = {"kernel_shape": [3, 2], "strides": [3, 2], "dilations": [2, 1], "pads": [1] * 4}
    x = normal(2, 3, 8, 7)  # the rows overhang by one; see `reference_average` for more
    model, feeds = node_model("AveragePool", [x], ceil_mode=1, count_include_pad=1, **settings)
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    assert_same({"y": run_on_host(model, [x])[0]}, {"y": expected})
    check_model(model, feeds, expected={model.graph.output[0].name: expected}, **TILES)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    ("extent", "scale", "transformation", "rounding"),
    [
        (10, 0.7, "half_pixel", "round_prefer_floor"),
        (30, 0.6, "asymmetric", "floor"),
        (20, 2.8, "asymmetric", "ceil"),
        (20, 0.3, "half_pixel", "round_prefer_ceil"),
        (10, 2.6, "half_pixel_symmetric", "floor"),
        (7, 1.1, "asymmetric", "round_prefer_floor"),
    ],
)
def test_resize_rounds_as_onnxruntime_does(extent, scale, transformation, rounding, on_host):
    settings = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    inputs, nodes = {"x": normal(extent)}, [node("Resize", ["x", "", "s"], "y", "it", **settings)]
    model = make_model(nodes, inputs, s=np.float32([scale]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check_model(model, inputs, tiles=4, host_nodes=["it"] * on_host)
