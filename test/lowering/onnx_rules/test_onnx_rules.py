"""The corners of ONNX's meaning, against onnxruntime or numpy."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from support import check_model, check_op, make_model, node, normal


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def check_against(expected, op, *operands, constants=(), **attributes):
    """For what onnxruntime lacks, or reads otherwise than the standard."""
    inputs = {f"x{i}": x for i, x in enumerate(operands)}
    only = node(op, list(inputs), "y", **attributes)
    weights = {f"x{i}": inputs.pop(f"x{i}") for i in constants}
    check_model(make_model([only], inputs, weights=weights), inputs, expected={"y": expected})


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("widths", [((1, 2), (0, 3)), ((7, 0), (9, 11))])
def test_pad_modes_repeat_as_numpy_does(mode, widths):
    x = normal(3, 4)
    pads = np.array(widths).T.reshape(-1)
    check_against(np.pad(x, widths, mode), "Pad", x, pads, constants=[1], mode=mode)


def test_pad_crops_and_takes_its_value_at_run_time():
    check_op("Pad", normal(3, 4), ints(-1, 2, 1, -2), np.float32(7), constants=[1])


@pytest.mark.parametrize("bounds", [(7, 1, -2), (-1, -(2**63), -4), (-99, -999, -1), (3, 3, 1)])
def test_slice_clamps_its_bounds(bounds):
    start, end, step = map(ints, bounds)
    check_op("Slice", normal(2, 9), start, end, ints(-1), step, constants=[1, 2, 3, 4])


def test_integer_division_truncates():
    check_op("Div", ints(-7, 7, 2**62 + 1), ints(2, -2, 3))


def test_pow_keeps_integers_and_signs_exact():
    check_against(ints(3**30, 2), "Pow", ints(3, 8), np.float32([30, 0.5]))
    check_against(np.float32([-1, 1]), "Pow", np.float32([-1, -1]), ints(2**24 + 1, 2**24 + 2))


def test_cast_to_float8_saturates():
    expected = np.array([448, -448, 1], ml_dtypes.float8_e4m3fn)
    check_against(expected, "Cast", np.float32([1e4, -np.inf, 1]), to=TensorProto.FLOAT8E4M3FN)


def test_log_sum_exp_survives_extremes():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    expected = np.logaddexp.reduce(x, 1, keepdims=True)
    check_against(expected, "ReduceLogSumExp", x, ints(1), constants=[1])


def test_float16_mean_does_not_overflow():
    check_against(np.float16([300]), "ReduceMean", np.full(1000, 300, np.float16))


def test_softplus_does_not_overflow():
    x = np.float32([-200, -1, 0, 200])
    check_against(np.logaddexp(x, 0), "Softplus", x)


@pytest.mark.parametrize("last", [0, 1])
def test_argmax_breaks_ties(last):
    check_op("ArgMax", normal(5, 9, 3).round(), axis=1, select_last_index=last)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [0, 2, 1, 0], "strides": [2, 3], "dilations": [2, 1]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [4, 3]},
    ],
)
def test_conv(attributes):
    check_op("Conv", normal(2, 4, 8, 7), normal(6, 2, 3, 2), normal(6), group=2, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [0, 2, 4, 0], "strides": [2, 3], "output_padding": [1, 2]},
        {"dilations": [2, 3]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_UPPER", "strides": [4, 3]},
        {"output_shape": [8, 11], "strides": [2, 2]},
    ],
)
def test_conv_transpose(attributes):
    operands = normal(2, 4, 4, 5), normal(4, 3, 3, 2), normal(6)
    check_op("ConvTranspose", *operands, group=2, **attributes)


POOLS = [
    {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "strides": [1, 3], "dilations": [2, 2], "pads": [1, 1, 0, 1]},
    {"kernel_shape": [3, 2], "strides": [2, 1], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("geometry", POOLS)
@pytest.mark.parametrize("variant", [0, 1])
def test_pools(geometry, variant):
    x = normal(2, 3, 5, 6)
    check_op("MaxPool", x.round(), results=2, opset=22, storage_order=variant, **geometry)
    check_op("AveragePool", x, opset=22, count_include_pad=variant, **geometry)
    check_op("LpPool", x, opset=22, p=2 + variant, **geometry)


def test_normalisations():
    x, scale, bias = normal(2, 6, 5), normal(6), normal(6)
    check_op("LayerNormalization", x, normal(6, 5), normal(5), results=3, axis=1)
    check_op("InstanceNormalization", x, scale, bias)
    check_op("GroupNormalization", x, scale, bias, num_groups=3)
    check_op("BatchNormalization", x, scale, bias, normal(6), normal(6) ** 2)
