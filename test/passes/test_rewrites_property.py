"""Each optimising pass, on against off, on graphs whose inner values are awkward."""

from functools import cache

import numpy as np
import pytest

import ipuc

from support import assert_same, make_model, node, reference
from support.awkward_graphs import awkward_model

ROUNDING = ("ipu-simplify", "ipu-fold-affine")
"""The passes that may round differently. The others get fewer seeds, and no tolerance."""
EXACT = (
    "ipu-fold-constants",
    "ipu-cse",
    "ipu-schedule",
    "ipu-inplace",
    "vertex-fuse-elementwise",
    "vertex-balance-constants",
    "vertex-share-syncs",
    "vertex-merge-compute-sets",
)
SEEDS = range(14)


def results(model, inputs, without=None, checked=False):
    passes = ipuc.pipeline().without(without) if without else ipuc.pipeline()
    executable = ipuc.compile(model, tiles=4, host_fallback=False, pipeline=passes)
    return executable.run(inputs, checked=checked)


@cache
def optimised(seed):
    return results(*awkward_model(seed), checked=True)


@pytest.mark.parametrize(
    ("name", "seed"),
    [(name, seed) for name in ROUNDING for seed in SEEDS]
    + [(name, seed) for name in ("onnx-fold", *EXACT) for seed in SEEDS[:2]],
)
def test_a_pass_changes_no_more_than_rounding(name, seed):
    plain = results(*awkward_model(seed), without=name, checked=True)
    assert_same(optimised(seed), plain, 0 if name in EXACT else None)


@pytest.mark.parametrize("seed", SEEDS)
def test_both_runs_agree_with_onnxruntime(seed):
    model, inputs = awkward_model(seed)
    assert_same(optimised(seed), results(model, inputs))
    # onnxruntime's own norms lose digits to a large mean.
    assert_same(optimised(seed), reference(model, inputs), 1e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("seed", range(4))
def test_merged_scales_and_shifts_cancel_no_more_digits(seed, dtype):
    random = np.random.default_rng(seed)
    nodes, inputs, weights = [], {}, {"identity": np.eye(4, dtype=dtype)}
    for n, mean in enumerate([3, 40, 200, 1500]):
        inputs[f"x{n}"] = (mean + random.standard_normal((16, 4))).astype(dtype)
        scale = random.uniform(0.5, 1.5, 4) * random.choice([1, 1e-2])
        constants = {"mean": mean, "scale": scale, "bias": scale * random.standard_normal(4)}
        weights |= {f"{name}{n}": np.array(value, dtype) for name, value in constants.items()}
        source = ("MatMul", f"x{n} identity") if random.integers(2) else ("Abs", f"x{n}")
        nodes += [
            node(*source, f"a{n}"),
            node("Sub", f"a{n} mean{n}", f"b{n}"),
            node("Mul", f"b{n} scale{n}", f"c{n}"),
            node("Add", f"c{n} bias{n}", f"y{n}"),
        ]
    model = make_model(nodes, inputs, "y0 y1 y2 y3", weights=weights)
    tolerance = 2e-3 if dtype == np.float16 else 1e-5
    assert_same(results(model, inputs), results(model, inputs, "ipu-fold-affine"), tolerance)
