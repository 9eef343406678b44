"""Quantised weights stay packed on the tiles, whatever reads them and whatever else is asked."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

import ipuc
from ipuc.codelets.bits import Unpack

import support
from support import assert_same, check_model, make_model, node, normal, reference

INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4
FEW = {"tiles": 8}
SLABS = {"tiles": 8, "memory_share": 0.01}


def codes(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return support.RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def weight(name, dtype, shape, axis=0, block=0, zero=True):
    """The node that dequantises the weight `name`, and its initializers."""
    blocked = [-(-n // block) if a == axis else n for a, n in enumerate(shape)] if block else None
    each = blocked or [shape[axis]]
    scale = support.RANDOM.uniform(0.01, 0.05, each).astype(np.float32)
    stored = {f"{name}_q": codes(dtype, *shape), f"{name}_s": scale}
    stored |= {f"{name}_z": codes(dtype, *each)} if zero else {}
    return node("DequantizeLinear", stored, name, axis=axis, block_size=block), stored


def stored_bytes(executable):
    return executable.report()["memory"]["always_live_bytes"]


def most_widened(executable):
    """The most elements that are multiplied by their scales at once."""
    shapes = re.findall(r"ipu\.mul .* : tensor<([\dx]+)xf32>", executable.ir("ipu"))
    return max(math.prod(map(int, shape.split("x"))) for shape in shapes)


def file_bytes(model):
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer)


@pytest.mark.parametrize("options", [FEW, SLABS], ids=["whole", "slabs"])
@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "block", "zero"),
    [
        (INT4, (96, 130), 0, 32, True),
        (UINT4, (99, 131), 0, 16, True),
        (INT4, (96, 131), 1, 0, False),
        (UINT4, (96, 128), 1, 32, True),
        (np.int8, (96, 131), 0, 32, True),
    ],
)
def test_a_weight_that_a_gather_and_products_share(dtype, shape, axis, block, zero, options):
    widen, stored = weight("w", dtype, shape, axis, block, zero)
    inputs = {"ids": np.array([[95, -1]]), "x": normal(3, shape[0])}
    nodes = [
        widen,
        node("Gather", "w ids", "rows"),
        node("Gather", "w ids", "columns", axis=1),
        node("MatMul", "x w", "h"),
        node("Gemm", "h w", "y", transB=1),
    ]
    model = make_model(nodes, inputs, "rows columns y", weights=stored)
    executable = check_model(model, inputs, **options)
    assert stored_bytes(executable) <= 1.2 * file_bytes(model)
    if options is SLABS:
        assert most_widened(executable) < shape[0] * shape[1]
    with pytest.raises(ipuc.Error, match="Gather_rows"):
        executable.run(inputs | {"ids": np.array([[shape[0], 0]])})


@pytest.mark.parametrize("options", [FEW, SLABS], ids=["whole", "slabs"])
def test_a_convolution(options):
    widen, stored = weight("w", INT4, (37, 32, 3, 3))
    inputs = {"x": normal(1, 32, 5, 5)}
    model = make_model([widen, node("Conv", "x w", "y")], inputs, weights=stored)
    assert stored_bytes(check_model(model, inputs, **options)) <= 1.2 * file_bytes(model)


@pytest.mark.parametrize("dtype", [ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.float4_e2m1fn])
def test_the_other_narrow_types(dtype):
    q = support.RANDOM.integers(0, 16 if "float" in dtype.__name__ else 4, (70, 90), np.uint8)
    q, scale, inputs = q.view(dtype), normal(90), {"x": normal(2, 70)}
    nodes = [node("DequantizeLinear", "q s", "w"), node("MatMul", "x w", "y")]
    model = make_model(nodes, inputs, opset=25, q=q, s=scale)
    expected = {"y": inputs["x"] @ (q.astype(np.float32) * scale)}
    executable = check_model(model, inputs, expected=expected, **FEW)
    assert stored_bytes(executable) <= 1.2 * file_bytes(model)


def test_codes_that_the_model_computes_from_constants():
    inputs = {"x": normal(2, 80)}
    nodes = [
        node("QuantizeLinear", "w s z", "q"),
        node("DequantizeLinear", "q s z", "v"),
        node("MatMul", "x v", "y"),
    ]
    model = make_model(nodes, inputs, w=normal(80, 90), s=np.float32(0.3), z=np.array(1, INT4))
    assert stored_bytes(check_model(model, inputs, **FEW)) <= 1.2 * 80 * 90 / 2


def test_codes_that_the_host_reads_too_stay_right():
    widen, stored = weight("w", INT4, (80, 90))
    inputs = {"x": normal(2, 80)}
    nodes = [widen, node("MatMul", "x w", "y"), node("Cast", "w_q", "c", to=1)]
    model = make_model(nodes, inputs, "y c", weights=stored)
    check_model(model, inputs, **FEW)
    model = make_model(nodes[:2], inputs, weights=stored)
    check_model(model, inputs, host_nodes=["DequantizeLinear_w"], host_fallback=True, **FEW)


def layers(count, width):
    """An embedding, a trainable gain, and `count` layers with weights of 4 bits."""
    widen, stored = weight("table", INT4, (200, width), 1, 32)
    nodes = [widen, node("Gather", "table ids", "rows"), node("Mul", "rows gain", "h0")]
    for n in range(count):
        widen, more = weight(f"w{n}", INT4, (width, width), 0, 32, zero=False)
        nodes = [widen, *nodes, node("MatMul", f"h{n} w{n}", f"m{n}")]
        nodes.append(node("Tanh", f"m{n}", f"h{n + 1}"))
        stored |= more
    inputs = {"ids": np.array([3, 199, 77])}
    return make_model(nodes, inputs, weights=stored, gain=normal(width)), inputs


def test_a_model_fits_although_one_widened_weight_would_not():
    model, inputs = layers(1, 640)
    assert 640 * 640 * 4 > 2 * 624 * 1024
    check_model(model, inputs, tiles=2)


@pytest.mark.parametrize("options", [{"ipus": 2}, {"remote_weights": True}], ids=str)
def test_with_other_options_and_after_saving(options, tmp_path):
    model, inputs = layers(3, 128)
    executable = check_model(model, inputs, **SLABS, **options)
    assert stored_bytes(executable) <= (1.2 if "ipus" in options else 0.1) * file_bytes(model)
    executable.save(tmp_path / "m.ipux")
    loaded = ipuc.load(tmp_path / "m.ipux")
    for checked in (False, True):
        assert_same(loaded.run(inputs, checked=checked), reference(model, inputs))


def test_float16_products():
    model, inputs = layers(2, 128)
    executable = check_model(model, inputs, 1e-2, precision="float16", **FEW)
    products = [line for line in executable.ir("ipu").splitlines() if "ipu.packed_matmul" in line]
    assert ["xf16>" in line for line in products] == [True, True]
    assert stored_bytes(executable) <= 1.2 * file_bytes(model)


def test_the_backward_pass_widens_again():
    """Eight widened weights would fill the tiles, if they waited for their gradients."""
    model, inputs = layers(8, 224)
    model.graph.node.append(node("ReduceSum", "h8", "loss", keepdims=0))
    model.graph.output[0].CopyFrom(support.helper.make_tensor_value_info("loss", 1, []))
    options = {"loss": "loss", "gradients": ["gain"], "host_fallback": False}
    executable = ipuc.compile(model, tiles=2, **options)

    values = reference(model, inputs, ["rows", *(f"{x}{n}" for x in "wm" for n in range(8))])
    g = np.ones((3, 224), np.float32)
    for n in reversed(range(8)):
        g = (g / np.cosh(values[f"m{n}"]) ** 2) @ values[f"w{n}"].T
    expected = {"loss": values["loss"], "Gradient___gain": (g * values["rows"]).sum(0)}
    for checked in (False, True):
        assert_same(executable.run(inputs, checked=checked), expected, 1e-4)


def test_the_fast_run_widens_once_even_in_a_branch(monkeypatch):
    widen, stored = weight("w", INT4, (64, 80), 0, 32)
    result = support.helper.make_tensor_value_info("r", 1, [2, 80])
    then, otherwise = (
        support.helper.make_graph([node("Gemm", "x w", "r", alpha=alpha)], "branch", [], [result])
        for alpha in (1.0, 2.0)
    )
    inputs = {"c": np.array(False), "x": normal(2, 64)}
    nodes = [widen, node("If", "c", "y", then_branch=then, else_branch=otherwise)]
    model = make_model(nodes, inputs, weights=stored)
    calls, body = [], Unpack.run
    monkeypatch.setattr(Unpack, "run", lambda *given: calls.append(1) or body(*given))
    executable = check_model(model, inputs, **FEW)
    before = len(calls)
    executable.run(inputs)
    assert len(calls) == before > 0
