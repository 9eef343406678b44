"""The clean-up of the `ipu` graph, on weights too large for a lit test and on whole idioms."""

import math

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ipuc.dialects.ipu import GraphBuilder
from ipuc.passes.ipu.cse import IpuCse
from ipuc.passes.ipu.fold_constants import IpuFoldConstants
from ipuc.passes.ipu.simplify import IpuSimplify

from support import check_model, make_model, node, normal


def after(step, build):
    """The names of the ops that `step` leaves of a graph, but for inputs and outputs."""
    module = ModuleOp([])
    builder = GraphBuilder(InsertPoint.at_end(module.body.block))
    for position, result in enumerate(build(builder)):
        builder.output(f"y{position}", result)
    step().apply(Context(), module)
    names = [op.name.removeprefix("ipu.") for op in module.ops]
    return [name for name in names if name not in ("input", "output")]


def test_a_weight_folds_unless_it_is_shared_or_would_grow():
    def scaled(builder, shared=False):
        weight = builder.constant(normal(100, 100))
        return [weight.transpose(1, 0) * 2, *[weight] * shared]

    def dequantised(builder):
        return [builder.constant(normal(100, 100, dtype=np.int8)).astype(np.float32)]

    assert after(IpuFoldConstants, scaled) == ["constant"]
    assert "mul" in after(IpuFoldConstants, lambda builder: scaled(builder, shared=True))
    assert after(IpuFoldConstants, dequantised) == ["constant", "cast"]


def test_weights_merge_only_if_equal_to_the_end():
    weight = normal(100, 100)
    other = weight.copy()
    other[-1, -1] += 1
    left = after(IpuCse, lambda builder: map(builder.constant, (weight, weight.copy(), other)))
    assert left == ["constant", "constant"]


SCALE = math.sqrt(2 / math.pi)


def tanh_gate(x, cubic=0.044715):
    return (SCALE * (x + cubic * x**3)).map("tanh")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("spelling", "fused"),
    [
        (lambda x: 0.5 * x * (1 + tanh_gate(x)), "gelu"),
        (lambda x: x * (0.5 + tanh_gate(x) / 2), "gelu"),
        (lambda x: (1 + (x * SCALE * (1 + 0.044715 * x * x)).map("tanh")) * x * 0.5, "gelu"),
        (lambda x: x * (0.5 * ((x * 0.70710678).map("erf") + 1)), "gelu_erf"),
        (lambda x: 0.5 * x * (1 + tanh_gate(x, 0.045)), None),
        (lambda x: 0.5 * x * (2 + tanh_gate(x)), None),
        (lambda x: 0.5 * (x + 1) * (1 + tanh_gate(x)), None),
    ],
)
def test_gelu_is_recognised_and_its_lookalikes_are_not(spelling, fused, dtype):
    left = after(IpuSimplify, lambda builder: [spelling(builder.input("x", [4], dtype) * 3)])
    assert left == ["constant", "mul", fused] if fused else "tanh" in left


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("variance_axes", "fused"), [((1, 2), True), ((2,), False)])
def test_layer_norm_is_recognised_only_over_the_same_axes(variance_axes, fused, dtype):
    def build(builder):
        x = builder.input("x", [2, 3, 4], dtype)
        centred = x - x.mean((1, 2), keepdims=True)
        return [centred * ((centred**2).mean(variance_axes, keepdims=True) + 1e-3) ** -0.5]

    assert (after(IpuSimplify, build) == ["reshape", "normalise", "reshape"]) == fused


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("outputs", [[], ["c"]])
def test_batch_norm_joins_the_convolution_unless_its_result_is_wanted(op, outputs):
    weights = {name: normal(4) for name in ("b", "scale", "shift", "mean")}
    weights |= {"w": normal(4, 2, 3), "variance": normal(4) ** 2 + 1}
    nodes = [
        node(op, "x w b", "c", group=2),
        node("BatchNormalization", "c scale shift mean variance", "y"),
    ]
    inputs = {"x": normal(2, 4, 6)}
    executable = check_model(make_model(nodes, inputs, weights=weights), inputs, outputs=outputs)
    assert ("ipu.mul" in executable.ir("ipu")) == bool(outputs)
