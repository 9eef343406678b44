"""Products that share an operand become one, and compute what they did apart."""

import numpy as np
import pytest

import ipuc

from support import assert_same, check_model, make_model, node, normal

APART = ipuc.pipeline().without("ipu-merge-products")


def siblings(seed, op, biased=3, dtype=np.float32):
    """Three products of one input, of random sizes. The first `biased` have a bias."""
    rows, inputs, *widths = np.random.default_rng(seed).integers(2, 7, 5).tolist()
    x = normal(*((2, inputs, rows, 3) if op == "Conv" else (2, rows, inputs)), dtype=dtype)
    nodes, weights = [], {}
    for n, (name, width) in enumerate(zip("qkv", widths, strict=True)):
        shapes = [(inputs, width), (width,)]
        if op == "Conv":
            shapes = [(width, inputs, 1, 1), (width, 1, 1)]
        weights[f"w{name}"] = normal(*shapes[0], dtype=dtype) + n
        nodes.append(node(op, f"x w{name}", name, name=name))
        if n < biased:
            weights[f"b{name}"] = normal(*shapes[1], dtype=dtype) + n
            nodes.append(node("Add", f"b{name} {name}", f"y{name}"))
    outputs = [f"y{name}" if n < biased else name for n, name in enumerate("qkv")]
    return make_model(nodes, {"x": x}, outputs, weights=weights), {"x": x}


def count(executable, *ops):
    return sum(executable.ir("ipu").count(f"= ipu.{op} ") for op in ops)


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
@pytest.mark.parametrize("seed", range(4))
def test_merging_changes_no_more_than_rounding(seed, op):
    model, inputs = siblings(seed, op, biased=seed)
    merged, apart = (check_model(model, inputs, tiles=16, pipeline=p) for p in (None, APART))
    assert_same(merged.run(inputs), apart.run(inputs))
    assert (count(merged, "matmul", "conv"), count(apart, "matmul", "conv")) == (1, 3)
    assert count(merged, "add") == (1 if seed == 3 else seed)
    assert "q + k + v" in str(merged.report())


@pytest.mark.parametrize("pipeline", [None, APART], ids=["merged", "apart"])
@pytest.mark.parametrize("rows", [1, 5])
def test_weights_that_took_a_norms_scale_work_merged_and_apart(tmp_path, rows, pipeline):
    inputs, widths = {"x": normal(rows, 24)}, {"q": 40, "k": 7, "v": 18}
    weights = {"scale": normal(24)} | {f"w{name}": normal(24, n) for name, n in widths.items()}
    nodes = [node("LayerNormalization", "x scale", "norm")]
    nodes += [node("MatMul", f"norm w{name}", name) for name in widths]
    model = make_model(nodes, inputs, list(widths), weights=weights)
    executable = check_model(model, inputs, tiles=16, pipeline=pipeline)
    assert (count(executable, "mul"), count(executable, "matmul")) == (0, 3 if pipeline else 1)
    executable.save(path := tmp_path / "model.ipux")
    for other in (executable, ipuc.load(path)):
        assert_same(other.run(inputs, engine="native"), executable.run(inputs, engine="numpy"))


def test_a_product_with_other_partials_stays_apart():
    model, _ = siblings(0, "MatMul", dtype=np.float16)
    assert count(ipuc.compile(model, tiles=16, half_partials=["k"]), "matmul") == 2


@pytest.mark.parametrize("options", [{"ipus": 2}, {"remote_weights": True}], ids=str)
def test_merging_with_other_options(options):
    check_model(*siblings(1, "MatMul"), tiles=4, **options)
