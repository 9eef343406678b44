"""An op has the meaning of its opset, on both sides of each change to its form."""

import numpy as np
import onnx
import pytest

from support import RANDOM, check_model, check_op, make_model, node, normal

cases = pytest.mark.parametrize


def check_form(op, opset, inputs_since, x, operands, **attributes):
    """`operands` are attributes before the opset `inputs_since`, and inputs from then on."""
    if opset < inputs_since:
        check_op(op, x, opset=opset, **operands, **attributes)
        return
    values = [np.array(v, np.float32 if np.isscalar(v) else np.int64) for v in operands.values()]
    check_op(op, x, *values, constants=range(1, len(values) + 1), opset=opset, **attributes)


@cases("after", [False, True])
@cases(
    ("op", "since", "operands", "attributes"),
    [
        ("Slice", 10, {"starts": [1, -4], "ends": [99, -1], "axes": [2, 0]}, {}),
        ("Clip", 11, {"min": -0.5, "max": 0.25}, {}),
        ("Clip", 11, {"min": 0.5}, {}),
        ("Pad", 11, {"pads": [1, 0, -2, 0, 2, 3], "value": 1.5}, {}),
        ("Pad", 11, {"pads": [2, 0, 1, 3, 0, 2]}, {"mode": "reflect"}),
        ("Dropout", 12, {"ratio": 0.5}, {}),
        ("Split", 13, {"split": [2, 7]}, {"axis": 2, "results": 2}),
        ("Split", 13, {}, {"results": 3}),
        ("Squeeze", 13, {"axes": [-2]}, {}),
        ("Unsqueeze", 13, {"axes": [-1, 1]}, {}),
        ("ReduceSum", 13, {"axes": [0, -1]}, {"keepdims": 0}),
        ("ReduceMean", 18, {"axes": [-1]}, {}),
        ("ReduceLogSumExp", 18, {"axes": [0]}, {}),
        ("ReduceMax", 18, {}, {}),
    ],
)
def test_attributes_became_inputs(op, since, operands, attributes, after):
    check_form(op, since - 1 + after, since, normal(6, 1, 9), operands, **attributes)


def test_top_k_1():
    check_op("TopK", normal(7, 30), opset=9, results=2, k=4, axis=0)


@cases("opset", [9, 10])
def test_scatter(opset):
    indices = RANDOM.random((9, 11)).argsort(1)[:, :4]
    check_op("Scatter", normal(9, 11), indices, normal(9, 4), opset=opset, axis=1)


@cases("mode", ["nearest", "linear"])
@cases(
    ("op", "opset", "scales"),
    [
        ("Upsample", 7, [2, 3]),
        ("Upsample", 9, [1.5, 2.25]),
        ("Resize", 10, [1.75, 2]),
        ("Resize", 10, [0.75, 0.375]),
        ("Resize", 10, [0.625, 1.5]),
    ],
)
def test_resize_was_asymmetric(op, opset, scales, mode):
    x, scales = normal(2, 3, 11, 13), np.float32([1, 1, *scales])
    if opset == 7:
        check_op(op, x, opset=opset, mode=mode, scales=scales.tolist())
    else:
        check_op(op, x, scales, constants=(1,), opset=opset, mode=mode)


@cases("by_sizes", [False, True])
@cases("transform", ["half_pixel", "tf_half_pixel_for_nn", "align_corners"])
def test_resize_11_has_empty_placeholders(transform, by_sizes):
    empty = np.float32([])
    target = [empty, np.int64([1, 2, 16, 5])] if by_sizes else [np.float32([1, 1, 2, 0.5])]
    attributes = {"coordinate_transformation_mode": transform, "opset": 11}
    constants = range(1, len(target) + 2)
    check_op("Resize", normal(1, 2, 8, 10), empty, *target, constants=constants, **attributes)


@cases("opset", [10, 16])
def test_roi_align_shifts_by_half_a_pixel_from_16_on(opset):
    boxes = np.float32([[1, 2, 9, 7], [0.5, 0.25, 0.75, 11], [3, 3, 14, 12]])
    sizes = {"output_height": 3, "output_width": 2, "sampling_ratio": 2}
    check_op("RoiAlign", normal(2, 3, 12, 14), boxes, np.int64([1, 0, 1]), opset=opset, **sizes)


@cases(("opset", "spatial"), [(7, 0), (7, 1), (9, None), (14, None), (15, None)])
def test_batch_normalization(opset, spatial):
    shape = (3, 4, 5) if spatial == 0 else (3,)
    statistics = normal(*shape), normal(*shape), normal(*shape), np.abs(normal(*shape)) + 0.1
    check_op("BatchNormalization", normal(2, 3, 4, 5), *statistics, opset=opset, spatial=spatial)


@cases("direction", [0, 1])
def test_scan_8_scans_each_batch_entry(direction):
    body = onnx.parser.parse_graph(
        "body (float[4] s, float[4] x) => (float[4] t, float[4] y) { t = Add(s, x) y = Mul(s, x) }"
    )
    attributes = {"body": body, "num_scan_inputs": 1, "directions": [direction]}
    inputs = {"first": normal(3, 4), "rows": normal(3, 5, 4)}
    scan = node("Scan", ["", "first", "rows"], "last all", **attributes)
    check_model(make_model([scan], inputs, opset=8), inputs)


@cases(("opset", "mode"), [(16, "bilinear"), (16, "bicubic"), (16, None), (20, "cubic")])
def test_grid_sample_renamed_its_modes(opset, mode):
    check_op("GridSample", normal(2, 3, 6, 7), normal(2, 4, 5, 2), opset=opset, mode=mode)


@cases("opset", [17, 20])
def test_dft_changed_its_default_axis(opset):
    check_op("DFT", normal(2, 8, 4, 2), opset=opset)


@cases(("opset", "scales"), [(18, 2), (21, 6)])
def test_group_normalization_scaled_groups_before_channels(opset, scales):
    x, scale, bias = normal(2, 6, 5), normal(scales), normal(scales)
    groups = x.reshape(2, 2, -1)
    unit = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    y = (unit.reshape(2, scales, -1) * scale[:, None] + bias[:, None]).reshape(x.shape)
    nodes = [node("GroupNormalization", "x scale bias", "y", num_groups=2)]
    model = make_model(nodes, {"x": x}, opset=opset, scale=scale, bias=bias)
    check_model(model, {"x": x}, expected={"y": y})


@cases("outputs", ["y", "y m v saved_m saved_v"])
@cases("is_test", [0, 1])
def test_batch_normalization_6_takes_its_mode_from_is_test(is_test, outputs):
    x, (scale, bias, mean), variance = normal(4, 3, 2), normal(3, 3), normal(3) ** 2
    nodes = [node("BatchNormalization", "x s b mean var", outputs, is_test=is_test)]
    model = make_model(nodes, {"x": x}, "y", 6, s=scale, b=bias, mean=mean, var=variance)
    if not is_test:
        mean, variance = x.mean((0, 2)), x.var((0, 2))
    y = (x - mean[:, None]) * (scale / np.sqrt(variance + 1e-5))[:, None] + bias[:, None]
    check_model(model, {"x": x}, expected={"y": y})


def test_split_1_takes_lengths_of_the_type_of_its_input():
    x = normal(2, 5)
    model = make_model(
        [node("Split", "x n", "a b", axis=1)], {"x": x}, opset=1, n=np.float32([1, 4])
    )
    check_model(model, {"x": x}, expected={"a": x[:, :1], "b": x[:, 1:]})
