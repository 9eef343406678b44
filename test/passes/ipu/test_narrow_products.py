"""`ipu-narrow-products` keeps integer products exact, and changes scaled ones only by rounding."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import ipuc

from support import RANDOM, assert_same, check_model, make_model, node, normal

OFF = ipuc.pipeline().without("ipu-narrow-products")
OPTIONS = {
    "plain": {},
    "serial": {"memory_share": 0.005},
    "half partials": {"partials": "float16"},
    "parameters": {"constant_weights": False},
    "remote": {"remote_weights": True, "memory_share": 0.005},
    "two IPUs": {"ipus": 2},
}


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.05, shape).astype(np.float32)


def narrowed(executable):
    return 'to = "f32"' in "".join(
        line for line in executable.ir("ipu").splitlines() if "partials" in line
    )


def scaled_product(op, x, w, axis, w_scale, x_scale=None, **attributes):
    nodes = [
        node("DequantizeLinear", "x xs xz", "a", axis=1),
        node("DequantizeLinear", "w ws wz", "b", axis=axis),
        node(op, "a b", "y", **attributes),
    ]
    x_scale = scales() if x_scale is None else x_scale
    weights = {"xs": x_scale, "xz": codes(x.dtype, *x_scale.shape), "w": w, "ws": w_scale}
    return make_model(nodes, {"x": x}, weights=weights, wz=codes(w.dtype, *w_scale.shape))


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "axis", "attributes"),
    [
        ("Conv", (2, 24, 7, 6), (24, 24, 3, 3), 0, {"pads": [1, 0, 2, 1], "strides": [1, 2]}),
        ("Conv", (1, 64, 9), (48, 32, 3), 0, {"group": 2}),
        ("Conv", (1, 520, 4, 4), (520, 1, 3, 3), 0, {"group": 520, "pads": [1] * 4}),
        ("MatMul", (2, 5, 96), (96, 50), 1, {}),
        ("MatMul", (9, 1), (1, 4200), 1, {}),
        ("Gemm", (5, 96), (50, 96), 0, {"transB": 1}),
    ],
)
def test_scales_move_to_the_result(op, x_shape, w_shape, axis, attributes):
    x, w = codes(np.uint8, *x_shape), codes(np.int8, *w_shape)
    model = scaled_product(op, x, w, axis, scales(w_shape[axis]), **attributes)
    on = check_model(model, {"x": x}, tiles=8)
    assert narrowed(on)
    assert_same(on.run({"x": x}), ipuc.compile(model, tiles=8, pipeline=OFF).run({"x": x}))


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_with_other_features(options):
    x, w = codes(np.uint8, 1, 32, 6, 6), codes(np.int8, 40, 32, 3, 3)
    model = scaled_product("Conv", x, w, 0, scales(40))
    model.graph.node.append(node("Abs", "y", "z"))
    model.graph.output.add().name = "z"
    check_model(model, {"x": x}, tiles=4, **options)


@pytest.mark.parametrize(
    ("x_type", "axis", "w_scale", "x_scale"),
    [
        (np.uint8, 0, scales(96), None),
        (np.uint8, 1, scales(50), scales(96)),
        (np.int16, 1, scales(50), None),
        (np.uint8, 1, scales(50) * np.float32(1e-20), np.array(1e-19, np.float32)),
    ],
    ids=["weights' scale in the sum", "input's scale in the sum", "16 bits", "underflow"],
)
def test_what_stays_in_float32(x_type, axis, w_scale, x_scale):
    x = codes(x_type, 5, 96)
    model = scaled_product("MatMul", x, codes(np.int8, 96, 50), axis, w_scale, x_scale)
    assert not narrowed(check_model(model, {"x": x}, tiles=4))


@pytest.mark.parametrize("options", [{}, {"precision": "float16", "partials": "float16"}])
@pytest.mark.parametrize("weights", ["small", "extreme"])
def test_integer_products_stay_exact(weights, options):
    """Small weights need one product. With extreme ones, its sums would pass 2**24."""
    x, zero = codes(np.uint8, 6, 1501) | 0xF0, np.array(3, np.uint8)
    w = codes(np.int8, 1501, 9) // 4 if weights == "small" else codes(np.int8, 1501, 9) % 8 + 120
    model = make_model([node("MatMulInteger", "x w z", "y")], {"x": x, "z": zero}, w=w)
    exact = {"y": (x.astype(np.int32) - 3) @ w.astype(np.int32)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "precision float16 leaves")
        on = check_model(model, {"x": x, "z": zero}, expected=exact, tiles=4, **options)
    assert narrowed(on)
    assert (on.ir("ipu").count("ipu.matmul") == 1) == (weights == "small")


def test_gradients_are_those_of_the_plain_program():
    nodes = [
        node("QuantizeLinear", "x xs xz", "q"),
        node("DequantizeLinear", "q xs xz", "a"),
        node("DequantizeLinear", "w ws", "b", axis=1),
        node("MatMul", "a b", "y"),
        node("ReduceSumSquare", "y", "loss", keepdims=0),
    ]
    inputs = {"x": normal(5, 96)}
    weights = {"xs": scales(), "xz": np.uint8(120), "w": codes(np.int8, 96, 50), "ws": scales(50)}
    model = make_model(nodes, inputs, weights=weights)
    options = {"tiles": 4, "loss": "loss", "gradients": ["x"]}
    on, off = (ipuc.compile(model, pipeline=passes, **options) for passes in (None, OFF))
    assert narrowed(on)
    assert_same(on.run(inputs, checked=True), off.run(inputs))


@pytest.mark.parametrize("zero", [0, 5])
def test_products_of_one_dynamic_quantiser_are_merged_exactly(zero):
    nodes, weights = [node("DynamicQuantizeLinear", "x", "q s z")], {}
    for name, count in (("a", 48), ("b", 64), ("c", 48)):
        nodes += [
            node("MatMulInteger", ["q", f"{name}w", "z", f"{name}z"], f"{name}i"),
            node("Cast", f"{name}i", f"{name}f", to=1),
            node("Mul", ["s", f"{name}s"], f"{name}t"),
            node("Mul", [f"{name}f", f"{name}t"], f"{name}m"),
            node("Add", [f"{name}b", f"{name}m"], name),
        ]
        weights |= {f"{name}w": codes(np.int8, 96, count), f"{name}z": np.int8(zero)}
        weights |= {f"{name}s": scales(count), f"{name}b": normal(count)}
    inputs = {"x": normal(2, 24, 96)}
    model = make_model(nodes, inputs, "a b c", weights=weights)
    on = ipuc.compile(model, tiles=64)
    assert on.ir("ipu").count("ipu.matmul") == 1
    off = ipuc.compile(model, tiles=64, pipeline=OFF).run(inputs)
    for checked in (False, True):
        assert_same(on.run(inputs, checked=checked), off, 0)
