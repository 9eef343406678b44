"""Recomputation, against the same training step without it."""

import numpy as np
import pytest

import ipuc
from ipuc.dialects import ipu
from ipuc.dialects.module import node_of
from ipuc.dialects.training import RECOMPUTED
from ipuc.driver.compiler import lower
from ipuc.driver.options.declarations import Options
from ipuc.driver.source import load_module
from ipuc.passes import IpuChunkAttention, IpuCse
from ipuc.passes.ipu.recompute import bytes_kept_for_backward
from ipuc.passes.ipu.support.checkpoints import Step, plan_recomputation

from support import assert_same, make_model, node, normal

BATCH, WIDTH, LAYERS = 256, 8, 6
ACTIVATION_BYTES = BATCH * WIDTH * 4
TRAINING = {"loss": "loss", "optimizer": ipuc.SGD(0.05, momentum=0.9)}


def with_loss(nodes, x, shape, weights):
    nodes += [node("Mul", [x, x], "s"), node("ReduceMean", "s", "loss", keepdims=0)]
    return make_model(nodes, {"x": shape}, "loss", weights=weights)


def network(dropout=True):
    """Residual layers with batch normalisation and dropout."""
    weights, x = {"on": np.array(True)}, "x"
    nodes = [node("Constant", "", "rate", value_float=0.25)]
    for n in range(LAYERS):
        weights[f"w{n}"] = normal(WIDTH, WIDTH) / 3
        weights |= {f"{k}{n}": 1 + normal(WIDTH) ** 2 / 9 for k in ("a", "b", "mean", "var")}
        operands = f"g{n} a{n} b{n} mean{n} var{n}"
        nodes += [
            node("MatMul", f"{x} w{n}", f"g{n}", name=f"dense{n}"),
            node("BatchNormalization", operands, f"n{n} m{n} v{n}", training_mode=1),
            node("Relu", f"n{n}", f"t{n}", name=f"relu{n}"),
            *[node("Dropout", f"t{n} rate on", f"d{n}", name=f"dropout{n}")] * dropout,
            node("Add", f"{'d' if dropout else 't'}{n} {x}", f"y{n}", name=f"sum{n}"),
        ]
        x = f"y{n}"
    return with_loss(nodes, x, (BATCH, WIDTH), weights)


def graph_of(model, **options):
    checked = Options.of(TRAINING | {"tiles": 4} | options)
    return lower(load_module(model, checked), checked, "ipu")["ipu"]


def peak(executable):
    return executable.report()["memory"]["peak_tile_bytes"]


def assert_trains_alike(plain, other, x):
    for checked in (False, True):
        assert_same(other.run({"x": x}, checked=checked), plain.run({"x": x}, checked=checked))
    assert_same(other.weights(), plain.weights())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "float16", "stochastic_rounding": True, "accumulation": 2},
        {"ipus": 2, "micro_batches": 3, "replicas": 2},
    ],
    ids=["plain", "half", "pipelined"],
)
def test_masks_statistics_and_weights_stay_the_same_in_less_memory(options, tmp_path):
    model = network()
    plain, lean = (
        ipuc.compile(model, tiles=4, recompute=recompute, **TRAINING, **options)
        for recompute in (False, True)
    )
    lean.save(tmp_path / "lean.ipux")
    lean = ipuc.load(tmp_path / "lean.ipux")
    assert not plain.report()["recomputed_nodes"]
    assert any(name.startswith("dropout") for name in lean.report()["recomputed_nodes"])
    assert peak(lean) < peak(plain)
    assert_trains_alike(plain, lean, normal(*plain.inputs["x"].shape))


def test_attention_in_chunks():
    nodes, weights, x = [], {}, "x"
    for n in range(3):
        weights |= {f"w{k}{n}": normal(8, 8) / 3 for k in "qkv"}
        nodes += [node("MatMul", f"{x} w{k}{n}", f"{k}{n}", name=f"{k}{n}") for k in "qkv"]
        nodes += [
            node("Transpose", f"k{n}", f"t{n}", perm=[0, 2, 1]),
            node("MatMul", f"q{n} t{n}", f"s{n}"),
            node("Softmax", f"s{n}", f"p{n}"),
            node("MatMul", f"p{n} v{n}", f"y{n}"),
        ]
        x = f"y{n}"
    model = with_loss(nodes, x, (2, 32, 8), weights)
    chunks = ipuc.pipeline().replace("ipu-chunk-attention", IpuChunkAttention(block_elements=512))
    graph = graph_of(model, recompute=True, pipeline=chunks)
    loops = [op for op in graph.ops if isinstance(op, ipu.LoopOp)]
    assert loops and any(RECOMPUTED in op.attributes for op in graph.ops)
    plain = ipuc.compile(model, tiles=4, **TRAINING)
    lean = ipuc.compile(model, tiles=4, recompute=True, pipeline=chunks, **TRAINING)
    assert_trains_alike(plain, lean, normal(2, 32, 8))


def test_by_default_it_recomputes_only_what_would_not_fit():
    model = network()
    plain = ipuc.compile(model, tiles=4, **TRAINING)
    assert not plain.report()["recomputed_nodes"]
    target = ipuc.Target(tiles=4, tile_bytes=peak(plain) * 13 // 16 // 64 * 64)
    assert_trains_alike(plain, ipuc.compile(model, target=target, **TRAINING), normal(BATCH, WIDTH))
    with pytest.raises(ipuc.OutOfMemoryError, match="recompute=True") as caught:
        ipuc.compile(model, target=target, recompute=False, **TRAINING)
    assert "accumulation" in str(caught.value) and "remote" not in str(caught.value)


def test_a_checkpoint_is_kept_and_turns_recomputation_on():
    model, names = network(), [f"relu{n}" for n in range(LAYERS)]

    def repeated(**options):
        graph = graph_of(model, **options)
        IpuCse().apply(None, graph)
        return {node_of(op).name for op in graph.ops if RECOMPUTED in op.attributes}

    assert repeated(recompute=True) & set(names)
    assert (found := repeated(checkpoints=names)) and found.isdisjoint(names)
    assert repeated(checkpoints=["relu*"]) == found
    with pytest.raises(ipuc.InvalidInputError, match="checkpoint 'absent' is no node"):
        graph_of(model, checkpoints=["absent"])
    with pytest.raises(ipuc.InvalidInputError, match="turned off"):
        graph_of(model, checkpoints=names, recompute=False)


def test_batch_norm_keeps_only_half_activations():
    unscheduled = ipuc.pipeline().without("ipu-schedule").without("ipu-inplace")
    graph = graph_of(network(dropout=False), precision="float16", pipeline=unscheduled)
    # A layer keeps its input, its product and its ReLU. The loss keeps one more.
    assert bytes_kept_for_backward(graph, "loss") < (3 * LAYERS + 3) * ACTIVATION_BYTES / 2


def chain(cycles):
    """Layers of one byte each, and a backward step for each that reads it."""
    count = len(cycles)
    forward = [Step((n - 1,) if n else (), 1, cost, n > 0) for n, cost in enumerate(cycles)]
    return [*forward, *(Step((n,), 0, 0, False) for n in reversed(range(count)))], count


def test_the_planner_repeats_the_cheapest_steps_that_meet_the_budget():
    steps, turn = chain([9, 9, 1, 9, 9, 1, 9, 9, 9, 9])
    assert plan_recomputation(steps, turn, budget=10) == ({}, 10, 0)
    assert plan_recomputation(steps, turn, budget=8) == ({2: 17, 5: 14}, 8, 2)
    assert 2 not in plan_recomputation(steps, turn, budget=8, checkpoints=[2]).repeats


def test_the_lowest_peak_of_a_chain_is_near_twice_the_root_of_its_length():
    assert plan_recomputation(*chain([1] * 100)).peak_bytes <= 25
