"""The quantised ops, against onnxruntime or a formula, on sizes that span tiles unevenly."""

import numpy as np
import pytest

import ipuc

import support
from support import check_model, check_op, make_model, node, normal


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(support.RANDOM.integers(limits.min, limits.max + 1, shape), dtype)


def scales(*shape):
    return np.asarray(support.RANDOM.uniform(0.01, 0.05, shape), np.float32)


@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"),
    [
        (np.uint8, (), {}),
        (np.int8, (37,), {"axis": -2}),
        (np.int16, (5, 5, 53), {"axis": 1, "block_size": 8}),
        (np.uint16, (5, 37, 4), {"axis": -1, "block_size": 16}),
    ],
)
def test_granularities(dtype, shape, attributes):
    parameters = scales(*shape), codes(dtype, *shape)
    check_op("QuantizeLinear", 4 * normal(5, 37, 53), *parameters, **attributes)
    check_op("DequantizeLinear", codes(dtype, 5, 37, 53), *parameters, tolerance=0, **attributes)


def test_a_scale_before_a_quantiser_does_not_move_its_ties():
    factor, scale = np.float32(0.7), np.float32(0.013)
    x = ((np.arange(-3000, 3000) + 0.5) * scale / factor).astype(np.float32)
    nodes = [node("Mul", "x factor", "m"), node("QuantizeLinear", "m scale zero", "y")]
    model = make_model(nodes, {"x": x}, factor=factor, scale=scale, zero=np.int16(3))
    check_model(model, {"x": x})


@pytest.mark.parametrize(("gain", "shift"), [(1, 0), (1, 9), (1, -9), (0, 0)])
def test_dynamic_quantiser(gain, shift):
    check_op("DynamicQuantizeLinear", gain * normal(61, 131) + shift, results=3, tolerance=0)


def test_integer_matmul_by_rows_and_columns():
    a, b = codes(np.uint8, 2, 37, 1100) | 128, codes(np.int8, 1100, 37) | 64
    a_zero, b_zero = codes(np.uint8, 37), codes(np.int8, 37)
    inputs = {"a": a, "az": a_zero}
    model = make_model([node("MatMulInteger", "a b az bz", "y")], inputs, b=b, bz=b_zero)
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    check_model(model, inputs, expected={"y": expected})


def test_quantised_matmul():
    a = codes(np.uint8, 3, 29, 70), scales(), codes(np.uint8)
    b = codes(np.uint8, 70, 45), scales(45), codes(np.uint8, 45)
    check_op("QLinearMatMul", *a, *b, np.float32(2.1), np.uint8(120), constants=range(1, 8))


def test_convolutions():
    window = {"pads": [1, 2, 0, 1], "strides": [2, 1], "group": 2}
    x, w, zero = codes(np.uint8, 2, 6, 17, 19), codes(np.uint8, 10, 3, 3, 3), np.uint8(131)
    check_op("ConvInteger", x, w, zero, zero, constants=[1], **window)
    operands = x, scales(), zero, w, scales(10), zero, np.float32(0.4), zero
    check_op("QLinearConv", *operands, codes(np.int16, 10).astype(np.int32), **window)


def test_weights_are_stored_narrow():
    inputs = {"a": codes(np.uint8, 4, 200)}
    weights = {"b": codes(np.int8, 200, 300), "az": np.uint8(7), "bz": np.int8(3)}
    model = make_model([node("MatMulInteger", "a b az bz", "y")], inputs, weights=weights)
    lines = ipuc.compile(model).ir("ipu").splitlines()
    [stored] = [line for line in lines if "ipu.constant" in line and "200x300" in line]
    assert "200x300xi8" in stored.replace("xsi8", "xi8")


def test_a_scale_of_the_wrong_length_names_the_node():
    with pytest.raises(ipuc.Error, match="QuantizeLinear_y0"):
        check = make_model([node("QuantizeLinear", "x s", "y0")], {"x": (3, 4)}, s=scales(5))
        ipuc.compile(check, host_fallback=False)
