"""Each optimising pass, on against off, on graphs whose inner values are awkward."""

from contextlib import contextmanager
from dataclasses import fields
from functools import cache

import numpy as np
import pytest

import ipuc
from ipuc.driver.compiler import compile_module
from ipuc.driver.options.declarations import Options
from ipuc.driver.source import load_module

from support import assert_same, make_model, node, normal, reference
from support.awkward_graphs import awkward_model
from support.optimisable_graphs import attention_model, layered_model

SLOTS = {slot.name: slot for slot in ipuc.pipeline().stages()}
PASSES = {name: slot.definition for name, slot in SLOTS.items()}
REQUIRED = (
    "onnx-freeze-parameters",
    "onnx-to-ipu",
    "ipu-shard",
    "ipu-plan-convs",
    "ipu-plan-packed-products",
    "ipu-lower-convs",
    "ipu-to-vertex",
    "vertex-allocate",
)
"""The passes without which a model does not compile. All others are compared, on against off."""
EXACT = (
    "ipu-fold-constants",
    "ipu-cse",
    "ipu-skip-integer-casts",
    "ipu-pair-extremes",
    "ipu-move-negations",
    "ipu-schedule",
    "ipu-inplace",
    "vertex-fuse-elementwise",
    "vertex-balance-constants",
    "vertex-reuse-exchanges",
    "vertex-share-syncs",
    "vertex-merge-compute-sets",
)
"""The passes that change no bit. They get three graphs, and no tolerance."""
UNUSED = (
    "onnx-expand-functions",
    "onnx-lower-taps",
    "onnx-place",
    "host-extract",
    "ipu-decompose",
    "ipu-serialise-matmuls",
    "ipu-tensor-parallel",
    "ipu-keep-state",
    "ipu-merge-collectives",
    "tile-to-vertex",
    "vertex-double-buffer",
    "vertex-link-entries",
    "vertex-spread-small-variables",
)
"""The passes that only lower ops, or carry out requests, that these graphs lack, or that wait for
replicas or for many layers. Tests of their own compare those, on against off."""
GRAPHS = [
    *((layered_model, seed, 1 + seed) for seed in range(2)),
    *((awkward_model, seed, 1) for seed in range(14)),
    (attention_model, 0, 1),
]
"""What builds each graph, its seed, and the number of IPUs that it runs on."""


def results(model, inputs, without=None, checked=False, **options):
    passes = ipuc.pipeline().without(without) if without else ipuc.pipeline()
    executable = ipuc.compile(model, tiles=4, host_fallback=False, pipeline=passes, **options)
    return executable.run(inputs, checked=checked)


def watched(model, **options):
    """The compiled model, and the names of the passes that changed it."""
    fired = set()

    def contents(module):
        return [(op, *op.operands, op.properties | op.attributes) for op in module.walk()]

    @contextmanager
    def hook(configured, module):
        before = contents(module)
        yield
        if contents(module) != before:
            fired.add(configured.name)

    chosen = Options.of({"tiles": 4, "host_fallback": False} | options)
    return compile_module(load_module(model, chosen), chosen, hook), fired


@cache
def optimised(build, seed, ipus):
    """The results of a graph's checked and fast run, and the passes that changed it."""
    model, inputs = build(seed)
    executable, fired = watched(model, ipus=ipus)
    return executable.run(inputs, checked=True), executable.run(inputs), fired


def graphs_changed_by(name):
    return [graph for graph in GRAPHS if name in optimised(*graph)[2]]


@cache
def fired_by_options():
    """The passes that float16 or training sets to work, which the tests of those features cover."""
    statistics = {name: normal(4) ** 2 for name in ("scale", "shift", "mean", "variance")}
    norm = node("BatchNormalization", ["x", *statistics], "n m v", training_mode=1)
    nodes = [
        node("Relu", "n", "r"),
        node("MatMul", "r w", "p"),
        node("ReduceL2", "p", "loss", keepdims=0),
    ]
    model = make_model([norm, *nodes], {"x": (2, 4, 3)}, w=normal(3, 3), **statistics)
    training = {"loss": "loss", "optimizer": ipuc.SGD(0.1)}
    return set().union(*(watched(model, precision="float16", **more)[1] for more in ({}, training)))


def waits_for_an_option(name):
    """Whether the pass is idle by default, as a field of its own or another feature turns it on."""
    definition = PASSES[name]
    switches = {field.name for field in fields(definition) if not field.default}
    return bool(switches - {*SLOTS[name].standard.reads.split()}) or name in fired_by_options()


@pytest.mark.parametrize("name", [name for name in PASSES if name not in REQUIRED + UNUSED])
def test_a_pass_changes_no_more_than_rounding(name):
    graphs = graphs_changed_by(name)
    assert graphs or waits_for_an_option(name), f"add a motif that {name} rewrites"
    for build, seed, ipus in graphs[:3] if name in EXACT else graphs:
        plain = results(*build(seed), without=name, checked=True, ipus=ipus)
        assert_same(optimised(build, seed, ipus)[0], plain, 0 if name in EXACT else None)


@pytest.mark.parametrize("name", REQUIRED)
def test_a_required_pass_cannot_be_left_out(name):
    build, seed, ipus = max(graphs_changed_by(name), key=lambda graph: graph[2])
    with pytest.raises(ipuc.Error):
        results(*build(seed), without=name, ipus=ipus)


@pytest.mark.parametrize(("build", "seed", "ipus"), GRAPHS)
def test_both_runs_agree_with_onnxruntime(build, seed, ipus):
    checked, fast, _ = optimised(build, seed, ipus)
    assert_same(checked, fast)
    # onnxruntime's own norms lose digits to a large mean.
    assert_same(checked, reference(*build(seed)), 1e-3)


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
