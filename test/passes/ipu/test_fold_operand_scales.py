"""`ipu-fold-operand-scales`, on against off and against onnxruntime, on random pre-norm blocks."""

import math
import re

import numpy as np
import pytest

import ipuc

from support import assert_same, check_model, make_model, node, normal


def scaled_elements(executable):
    """Counts elements, as a later pass may merge two scales into one op of twice the size."""
    shapes = re.findall(r"ipu\.mul .* : tensor<([\dx]+)xf32>", executable.ir("ipu"))
    return sum(math.prod(map(int, shape.split("x"))) for shape in shapes)


@pytest.mark.parametrize("seed", range(8))
def test_a_block_computes_the_same_with_fewer_scales(seed):
    is_rms, has_bias, floors = (bool(seed >> bit & 1) for bit in range(3))
    norm = ("RMSNormalization", "x scale") if is_rms else ("LayerNormalization", "x scale shift")
    nodes = [node(*norm, "n")]
    for name in "qk":
        nodes += [
            node("MatMul", f"n w{name}", f"{name}0"),
            node("Add", f"{name}0 bias", f"{name}1")
            if has_bias
            else node("Abs", f"{name}0", f"{name}1"),
            node("Mul", f"{name}1 root", name),
        ]
    nodes += [
        node("Transpose", "k", "turned", perm=[0, 2, 1]),
        node("MatMul", "q turned", "scores"),
        node("Floor" if floors else "Neg", "scores", "y"),
    ]
    weights = {name: normal(12) for name in ("scale", "shift", "bias")}
    weights |= {"wq": normal(12, 12), "wk": normal(12, 12), "root": np.float32(12**-0.25)}
    inputs = {"x": normal(2, 5, 12) + 3}
    model = make_model(nodes, inputs, opset=23, weights=weights)
    off = ipuc.compile(model, tiles=4, pipeline=ipuc.pipeline().without("ipu-fold-operand-scales"))
    on = check_model(model, inputs, tiles=4)
    assert_same(on.run(inputs), off.run(inputs))
    counts = [scaled_elements(each) for each in (on, off)]
    assert counts[0] == counts[1] if floors else counts[0] < counts[1]
