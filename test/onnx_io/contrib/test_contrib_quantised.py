"""onnxruntime's quantised ops, against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest

import ipuc

import support
from support import check_model, make_model, node, normal, reference
from support.contrib import Weight, check_contrib, contrib_model

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(support.RANDOM.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape, dtype=np.float32):
    return np.asarray(support.RANDOM.uniform(0.01, 0.05, shape), dtype)


def steps(dtype, scale=None, zero=True):
    """A scale, and a zero point near the middle of the range."""
    middle = np.iinfo(dtype).min + 128 + support.RANDOM.integers(-9, 9)
    scale = scales() if scale is None else np.float32(scale)
    return [Weight(scale), Weight(np.array(middle, dtype)) if zero else None]


def check_codes(op_type, operands, expected=None, **attributes):
    """Checks that nearly all codes are onnxruntime's. A tie may round the other way."""
    model, feeds = contrib_model(op_type, operands, domain="com.microsoft", **attributes)
    expected = reference(model, feeds)["y0"] if expected is None else expected
    assert len(np.unique(expected)) > 3
    executable = ipuc.compile(model, tiles=8, host_fallback=False)
    for checked in (False, True):
        found = executable.run(feeds, checked=checked)["y0"]
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        gaps = np.abs(found.astype(int) - expected)
        assert gaps.max() <= 1
        assert gaps.mean() < 0.01


def packed_weight(bits, k, n, block, zeros=None, dtype=np.float32):
    blocks = -(-k // block)
    zeros = {
        None: None,
        "packed": Weight(codes(np.uint8, n, -(-blocks * bits // 8))),
        "float": Weight(normal(n, blocks, dtype=dtype) + 2 ** (bits - 1)),
    }[zeros]
    packed = codes(np.uint8, n, blocks, block * bits // 8)
    operands = [Weight(packed), Weight(scales(n, blocks, dtype=dtype)), zeros]
    return operands, {"K": k, "N": n, "bits": bits, "block_size": block}


@pytest.mark.parametrize(
    ("bits", "k", "block", "zeros"),
    [
        (4, 128, 32, None),
        (4, 100, 16, "packed"),
        (4, 96, 32, "float"),
        (4, 100, 128, "packed"),
        (2, 128, 32, None),
        (2, 150, 32, "packed"),
        (8, 128, 64, None),
        (8, 90, 32, "packed"),
    ],
)
def test_packed_matmul(bits, k, block, zeros):
    weight, sizes = packed_weight(bits, k, 1100, block, zeros)
    bias = Weight(normal(1100)) if zeros else None
    executable = check_contrib("MatMulNBits", [normal(2, 3, k), *weight, None, bias], **sizes)
    stored = sum(x.array.nbytes for x in (*weight, bias) if x)
    assert executable.report()["memory"]["always_live_bytes"] <= 1.2 * stored


def test_packed_matmul_in_float16_of_a_vector():
    weight, sizes = packed_weight(4, 64, 40, 32, "packed", np.float16)
    check_contrib("MatMulNBits", [normal(64, dtype=np.float16), *weight], accuracy_level=1, **sizes)


def test_packed_matmul_with_flat_inputs_at_run_time():
    weight, sizes = packed_weight(4, 96, 40, 32, "packed")
    packed, scale, zeros = (x.array for x in weight)
    check_contrib("MatMulNBits", [normal(3, 96), packed, scale.ravel(), zeros.ravel()], **sizes)


def test_packed_matmul_with_groups():
    (packed, scale, zeros), sizes = packed_weight(4, 96, 40, 32, "packed")
    x, groups = normal(3, 96), support.RANDOM.permutation(96).astype(np.int32) // 32
    check_contrib("MatMulNBits", [x, packed, scale, None, Weight(groups)], **sizes)

    # onnxruntime ignores these zero points, so the expected values come from its formula.
    q, z = (np.stack([w.array & 15, w.array >> 4], -1).reshape(40, -1) for w in (packed, zeros))
    weights = (q.astype(np.float32) - z[:, groups]) * scale.array[:, groups]
    model, feeds = contrib_model("MatMulNBits", [x, packed, scale, zeros, Weight(groups)], **sizes)
    check_model(model, feeds, expected={"y0": x @ weights.T}, tiles=8)


def test_packed_matmul_on_the_host():
    weight, sizes = packed_weight(4, 100, 40, 32, "packed")
    model, feeds = contrib_model("MatMulNBits", [normal(3, 100), *weight], **sizes)
    check_model(model, feeds, tiles=8, host_nodes=["n"], host_fallback=True)


@pytest.mark.parametrize("frozen", [(), ("s",)])
def test_training_around_a_packed_weight(frozen):
    (packed, scale, _), sizes = packed_weight(4, 64, 90, 32)
    inputs, gain = {"x": normal(3, 64)}, normal(64)
    nodes = [
        node("Mul", "x gain", "h"),
        node("MatMulNBits", "h q s", "y", domain="com.microsoft", **sizes),
        node("ReduceSum", "y", "loss", keepdims=0),
    ]
    model = make_model(nodes, inputs, q=packed.array, s=scale.array, gain=gain)
    steps = np.stack([packed.array & 15, packed.array >> 4], -1).reshape(90, 2, 32) - np.float32(8)
    total = inputs["x"].sum(0)
    expected = {"gain": gain - 0.5 * total * (steps * scale.array[..., None]).sum(0).ravel()}
    if not frozen:
        expected["s"] = scale.array - 0.5 * (steps * (total * gain).reshape(2, 32)).sum(-1)
    for checked in (False, True):
        options = {"loss": "loss", "optimizer": ipuc.SGD(0.5), "frozen": frozen}
        executable = ipuc.compile(model, tiles=8, memory_share=0.01, **options)
        executable.run(inputs, checked=checked)
        support.assert_same(executable.weights(), expected)


def test_packed_matmul_without_a_weight():
    operands = [normal(3, 32), np.zeros((0, 1, 16), np.uint8), scales(0), None, None, normal(5)]
    check_contrib("MatMulNBits", operands, K=32, N=5, block_size=32)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"weight_prepacked": 1}, "'weight_prepacked' must be 0"),
        ({"bits": 3}, "'bits' must be 2, 4 or 8"),
        ({"block_size": 24}, "power of 2"),
        ({"N": 9}, r"B should be \[9, 2, 16\]"),
        ({"K": 60}, "an axis of K = 60"),
    ],
)
def test_packed_matmul_refusals(wrong, message):
    weight, sizes = packed_weight(4, 64, 8, 32)
    with pytest.raises(ipuc.Error, match=f"'n'.*{message}"):
        ipuc.compile(contrib_model("MatMulNBits", [normal(1, 64), *weight], **sizes | wrong)[0])


INDICES = np.array([[3, -1, 39], [40, -41, -40]])


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_of_bytes(bits, zeros):
    zeros = Weight(codes(np.uint8, 40, -(-3 * bits // 8))) if zeros else None
    operands = [Weight(codes(np.uint8, 40, 10 * bits)), INDICES, Weight(scales(40, 3)), zeros]
    check_contrib("GatherBlockQuantized", operands, bits=bits, block_size=32, tolerance=0)


@pytest.mark.parametrize(
    ("dtype", "along", "axis", "zeros", "floats"),
    [
        (ml_dtypes.int4, 0, 2, False, np.float32),
        (ml_dtypes.uint4, 0, -1, False, np.float16),
        (ml_dtypes.uint4, 0, 0, True, np.float32),
        (ml_dtypes.int4, -1, 0, True, np.float32),
    ],
)
def test_gather_of_nibbles(dtype, along, axis, zeros, floats):
    blocks = [40, 3, 48]
    blocks[axis] = 3
    operands = [Weight(codes(dtype, 40, 3, 48)), INDICES.astype(np.int32)]
    operands += [Weight(scales(*blocks, dtype=floats))] + [Weight(codes(dtype, *blocks))] * zeros
    axes = {"gather_axis": along, "quantize_axis": axis}
    check_contrib("GatherBlockQuantized", operands, block_size=16, **axes)


@pytest.mark.parametrize(
    ("dtype", "block", "shape"),
    [(ml_dtypes.float8_e4m3fn, 0, (1, 1)), (ml_dtypes.float4_e2m1fn, 16, (40, 3))],
)
def test_gather_of_narrow_floats(dtype, block, shape):
    operands = [Weight(normal(40, 48, dtype=dtype)), INDICES, Weight(scales(*shape))]
    check_contrib("GatherBlockQuantized", operands, opset=23, block_size=block)


def test_a_tied_embedding_is_held_once():
    (packed, scale, _), sizes = packed_weight(4, 64, 900, 32)
    domain, inputs = {"domain": "com.microsoft"}, {"ids": np.array([[7, 899]])}
    nodes = [
        node("Reshape", "q shape", "table"),
        node("GatherBlockQuantized", "table ids s", "x", block_size=32, **domain),
        node("MatMulNBits", "x q s", "y", **sizes, **domain),
    ]
    model = make_model(nodes, inputs, q=packed.array, s=scale.array, shape=np.array([900, 32]))
    executable = check_model(model, inputs, tiles=8, memory_share=0.01)
    stored = packed.array.nbytes + scale.array.nbytes
    assert executable.report()["memory"]["always_live_bytes"] <= 1.2 * stored
    assert "900x64xf32" not in executable.ir("ipu")


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [(np.uint8, (), {}), (np.int16, (7,), {}), (np.int8, (9,), {"axis": -1})],
)
def test_quantise_and_dequantise(dtype, shape, axis):
    given, axis = [scales(*shape), codes(dtype, *shape)], axis | {"domain": "com.microsoft"}
    check_contrib("QuantizeLinear", [normal(5, 7, 9), *given], **axis)
    check_contrib("DequantizeLinear", [codes(dtype, 5, 7, 9), *given], tolerance=0, **axis)
    check_contrib("DequantizeLinear", [codes(dtype, 5, 7, 9), given[0]], tolerance=0, **axis)


def test_dequantise_nibbles():
    operands = [Weight(codes(ml_dtypes.int4, 70, 90)), Weight(scales(90))]
    check_contrib("DequantizeLinear", operands, domain="com.microsoft", tolerance=0)


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, True), (np.uint8, False)])
def test_activations(dtype, zero):
    x = [codes(dtype, 3, 20, 30), *steps(dtype, zero=zero)]
    check_codes("QLinearSigmoid", [*x, *steps(dtype, 1 / 256, zero)])
    check_codes("QLinearLeakyRelu", [*x, *steps(dtype, zero=zero)], alpha=0.3)


@BYTES
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(op_type, dtype):
    x, y = ([codes(dtype, *shape), *steps(dtype)] for shape in ((3, 20, 30), (20, 1)))
    check_codes(op_type, [*x, *y, *steps(dtype, 0.09)])

    # onnxruntime's inference cannot do without the zero points that its schema calls optional.
    def operands(zero):
        return [*x[:2], zero, *y[:2], zero, Weight(np.float32(0.2)), zero]

    expected = reference(*contrib_model(op_type, operands(Weight(dtype(0)))))["y0"]
    check_codes(op_type, operands(None), expected)


@BYTES
def test_concat_and_where(dtype):
    x, y = ([codes(dtype, 20, width), *steps(dtype)] for width in (30, 1))
    check_codes("QLinearConcat", [*steps(dtype), *x, *y], axis=-1)
    check_codes("QLinearWhere", [normal(2, 1, 30) > 0, *x, *y, *steps(dtype)])


@pytest.mark.parametrize(
    ("dtype", "opset", "axis", "scale"),
    [(np.uint8, 13, 1, 1 / 256), (np.int8, 11, 1, 1 / 256), (np.uint8, 13, -1, 0.0041)],
)
def test_softmax(dtype, opset, axis, scale):
    result = [Weight(np.float32(scale)), Weight(dtype(np.iinfo(dtype).min))]
    operands = [codes(dtype, 40, 3, 5), *steps(dtype), *result]
    model, feeds = contrib_model("QLinearSoftmax", operands, axis=axis)
    model.graph.node[0].attribute.append(support.helper.make_attribute("opset", opset))
    check_model(model, feeds, tiles=8)


@pytest.mark.parametrize(
    ("dtype", "attributes"),
    [
        (np.uint8, {"strides": [2, 1], "pads": [1, 0, 1, 2]}),
        (np.int8, {"pads": [1, 1, 1, 1], "count_include_pad": 1, "channels_last": 1}),
        (np.uint8, {"strides": [2, 2], "ceil_mode": 1}),
        (
            np.uint8,
            {"strides": [2, 3], "pads": [0, 1, 0, 0], "ceil_mode": 1, "count_include_pad": 1},
        ),
        (np.int8, {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ],
)
def test_average_pool(dtype, attributes):
    operands = [codes(dtype, 2, 6, 10, 12), *steps(dtype), *steps(dtype)]
    check_codes("QLinearAveragePool", operands, kernel_shape=[3, 3], **attributes)


@pytest.mark.parametrize(("dtype", "last"), [(np.uint8, 0), (np.int8, 1)])
def test_global_average_pool(dtype, last):
    operands = [codes(dtype, 9, 13, 3, 15), *steps(dtype), *steps(dtype, 0.007)]
    check_codes("QLinearGlobalAveragePool", operands, channels_last=last)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduce_mean(keepdims):
    """onnxruntime has no kernel for it, so the expected codes come from its schema's formula."""
    x, (x_scale, x_zero), (scale, zero) = codes(np.uint8, 5, 30, 7), *map(steps, [np.uint8] * 2)
    mean = ((x - x_zero.array.astype(float)) * x_scale.array).mean((0, 2), keepdims=bool(keepdims))
    expected = (np.rint(mean / scale.array) + zero.array).astype(np.uint8)
    operands = [x, x_scale, x_zero, scale, zero]
    check_codes("QLinearReduceMean", operands, expected, axes=[0, -1], keepdims=keepdims)


@pytest.mark.parametrize("last", [0, 1])
def test_conv(last):
    x = [codes(np.uint8, 2, 6, 9, 6), *steps(np.uint8)]
    w = [Weight(codes(np.uint8, 10, 3, 3, 2)), Weight(scales(10)), Weight(np.uint8(127))]
    bias = [Weight(codes(np.int16, 10).astype(np.int32))] * last
    window = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    operands = [*x, *w, *steps(np.uint8, 0.4), *bias]
    check_codes("QLinearConv", operands, channels_last=last, **window)


def small_codes(dtype, *shape):
    """Codes whose products onnxruntime adds without saturating, on any processor."""
    return codes(dtype, *shape) // 2


@pytest.mark.parametrize(("dtype", "each", "full"), [(np.int8, (), False), (np.uint8, (45,), True)])
def test_products_with_float_results(dtype, each, full):
    weights, scale = Weight(small_codes(dtype, 70, 45)), Weight(scales(*each))
    zero, bias = (Weight(codes(dtype, *each)), Weight(normal(45))) if full else (None, None)
    check_contrib("DynamicQuantizeMatMul", [normal(2, 9, 70), weights, scale, zero, bias])
    x, x_zero = codes(np.uint8, 2, 9, 70), codes(np.uint8) if full else None
    check_contrib("MatMulIntegerToFloat", [x, weights, scales(), scale, x_zero, zero, bias])


@pytest.mark.parametrize(
    ("dtype", "each", "attributes"),
    [(np.uint8, (), {}), (np.int8, (40,), {"alpha": 0.7, "transA": 1, "transB": 1})],
)
def test_gemm(dtype, each, attributes):
    x = [codes(dtype, 30, 30), *steps(dtype)]
    shape = (40, 30) if attributes else (30, 40)
    w = [Weight(x) for x in (small_codes(dtype, *shape), scales(*each), small_codes(dtype, *each))]
    bias = Weight(codes(np.int16, 40).astype(np.int32))
    check_contrib("QGemm", [*x, *w], **attributes)
    check_contrib("QGemm", [*x, *w, bias], **attributes)
    check_codes("QGemm", [*x, *w, bias, *steps(dtype, 0.9)], **attributes)
