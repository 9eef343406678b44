"""What replicas send each other in a step, and where the optimizer's state lies."""

import numpy as np
import pytest

import ipuc
from ipuc.dialects import vertex

from support import assert_same, make_model, node, normal

LAYERS, WIDTH = 6, 30
ELEMENTS = LAYERS * (WIDTH + 1) * WIDTH


def layers(dtype=np.float32):
    nodes, weights = [], {}
    for n in range(LAYERS):
        weights[f"w{n}"] = normal(WIDTH, WIDTH, dtype=dtype) / 5
        weights[f"b{n}"] = normal(WIDTH, dtype=dtype)
        nodes += [node("Gemm", f"x{n} w{n} b{n}", f"g{n}"), node("Tanh", f"g{n}", f"x{n + 1}")]
    nodes.append(node("ReduceSumSquare", f"x{LAYERS}", "loss", keepdims=0))
    return make_model(nodes, {"x0": np.zeros((2, WIDTH), dtype)}, weights=weights)


def trainer(model, optimizer="adam:0.01,epsilon=1e-3", **options):
    return ipuc.compile(model, loss="loss", optimizer=optimizer, tiles=4, **options)


def collectives(exe):
    ops = (op for op in exe._module.walk() if isinstance(op, vertex.CollectiveOp))
    return [op for op in ops if op.operator.data != "local"]


def batch(exe):
    shape, dtype = exe.inputs["x0"]
    return {"x0": normal(*shape, dtype=dtype)}


@pytest.mark.parametrize("how", [{}, {"accumulation": 2}, {"micro_batches": 2}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "precision"), [(np.float32, None), (np.float32, "float16"), (np.float16, None)]
)
def test_gradients_cross_together_in_their_own_type(dtype, precision, how):
    model, options = layers(dtype), {"precision": precision, "replicas": 4, **how}
    exe = trainer(model, **options)
    (merged,) = (op for op in collectives(exe) if op.operator.data == "mean")
    specs = [vertex.layout_of(x).spec for x in merged.operands]
    assert sum(np.prod(shape) for shape, _ in specs) == ELEMENTS
    assert {spec.dtype for spec in specs} == {np.dtype(precision or dtype)}
    apart = trainer(model, pipeline=ipuc.pipeline().without("ipu-merge-collectives"), **options)
    assert exe.report()["cycles"]["total"] < apart.report()["cycles"]["total"]
    for checked in (False, True):
        exe.run(inputs := batch(exe), checked), apart.run(inputs, checked)
    assert_same(exe.weights(), apart.weights(), 0)


def test_a_merged_collective_keeps_to_its_share_of_memory():
    exe = trainer(layers(), replicas=2, memory_share=0.0125)
    assert len(collectives(exe)) == 3  # each may take 7,782 bytes, and a layer has 3,720


@pytest.mark.parametrize("how", [{}, {"accumulation": 2}, {"micro_batches": 2}], ids=str)
def test_a_sum_of_half_gradients_does_not_overflow_on_the_links(how):
    nodes = [node("Mul", "x w", "y"), node("ReduceSum", "y", "loss", keepdims=0)]
    model = make_model(nodes, {"x": np.zeros(2, np.float16)}, w=np.zeros(2, np.float16))
    options = {"replicas": 2, "loss_scaling": 1, "accumulation_reduction": "sum", **how}
    exe = trainer(model, ipuc.SGD(2**-16, sums_replicas=True), **options)
    for _ in range(how.get("accumulation", 1)):
        exe.run({"x": np.full(exe.inputs["x"].shape, 49152, np.float16)})
    assert exe.weights()["w"].tolist() == [-1.5 * (2 if how else 1)] * 2


def test_four_replicas_each_hold_a_quarter_of_the_state():
    model = layers()
    whole, sharded = (trainer(model, replicas=4, shard_optimizer=x) for x in (False, True))
    live = [exe.report()["memory"]["always_live_bytes"] for exe in (whole, sharded)]
    assert live[0] - live[1] >= 0.7 * 2 * 4 * ELEMENTS
    own = sharded.replica_weights()[3]
    assert sum(own[name].size for name in sharded.sharded_state) <= 0.26 * 2 * ELEMENTS
    assert [op.name for op in collectives(sharded)] == [
        "vertex.replicated_reduce_scatter",
        "vertex.replicated_all_gather",
    ]


@pytest.mark.parametrize("slices", [1, 2])
@pytest.mark.parametrize("remote", [False, True])
def test_sharded_state_is_read_and_set_whole(remote, slices):
    model, options = layers(np.float16), {"replicas": 4, "loss_scaling": 1}
    whole = trainer(model, **options)
    options |= {"remote_optimizer": remote, "tensor_parallel": slices}
    sharded = trainer(model, shard_optimizer=True, **options)
    assert_same(sharded.optimizer_state(), whole.optimizer_state(), 0)  # with the masters
    whole.run(batch(whole))
    sharded.set_weights(whole.weights() | whole.optimizer_state())
    assert_same(sharded.optimizer_state(), whole.optimizer_state(), 0)
    whole.run(inputs := batch(whole)), sharded.run(inputs, checked=True)
    assert_same(sharded.weights(), whole.weights(), 5e-3)
    assert_same(sharded.evaluate(inputs), whole.evaluate(inputs), 5e-3)


def test_the_padding_of_a_shard_stays_out_of_a_norm():
    model, lamb = layers(), ipuc.Lamb(0.01, epsilon=0)
    whole, sharded = (trainer(model, lamb, replicas=4, shard_optimizer=x) for x in (False, True))
    whole.run(inputs := batch(whole)), sharded.run(inputs)
    assert np.isfinite(sharded.weights()["b0"]).all()
    assert_same(sharded.weights(), whole.weights())


@pytest.mark.parametrize("accumulation", [1, 4])
def test_remote_state_leaves_the_chip_and_crosses_once_in_a_step(accumulation):
    model, size = layers(), 2 * 4 * ELEMENTS
    near, far = (
        trainer(model, accumulation=accumulation, remote_optimizer=x).report()
        for x in (False, True)
    )
    assert near["memory"]["always_live_bytes"] - far["memory"]["always_live_bytes"] >= size
    assert far["memory"]["peak_tile_bytes"] < near["memory"]["peak_tile_bytes"] - size / 8
    for way in ("remote_loads", "remote_stores"):
        assert far["host_transfers"][way]["bytes"] == size / accumulation
    assert far["time"]["remote_memory_seconds"] > 0 == near["time"]["remote_memory_seconds"]


@pytest.mark.parametrize("option", ["shard_optimizer", "remote_optimizer"])
def test_an_option_without_effect_is_warned_of(option):
    with pytest.warns(ipuc.CompileWarning, match=f"{option} has no effect"):
        trainer(layers(), "sgd:0.1", **{option: True})


def test_the_ipus_of_a_machine_share_its_host_link():
    model, size = make_model([node("ReduceSum", "x", "y")], {"x": (1000, 1000)}), 4e6 + 4

    def seconds(**options):
        return ipuc.compile(model, **options).report()["time"]["host_link_seconds"] - 2 * 8.81e-6

    assert seconds(replicas=2) == pytest.approx(size / 5.5e9)
    assert seconds(replicas=4) == seconds(replicas=16) == pytest.approx(4 * size / 12.5e9)
    assert seconds(replicas=4, ipus=4) == seconds(replicas=4, target="c600") == seconds()


@pytest.mark.parametrize("replicas", [1, 4])
def test_rounding_by_chance_costs_nothing(replicas):
    model, options = layers(), {"precision": "float16", "replicas": replicas}
    plain, rounded = (trainer(model, stochastic_rounding=x, **options) for x in (False, True))
    assert "ipu.stochastic_cast" in rounded.ir("ipu")
    assert rounded.report()["cycles"]["total"] <= 1.01 * plain.report()["cycles"]["total"]


def test_small_variables_are_spread_at_no_change_of_result():
    nodes = [node("Add", f"x{n} b{n}", f"a{n}") for n in range(40)]
    nodes += [node("Tanh", f"a{n}", f"x{n + 1}") for n in range(40)]
    nodes = [nodes[n // 2 + n % 2 * 40] for n in range(80)]
    nodes.append(node("ReduceSumSquare", "x40", "loss", keepdims=0))
    model = make_model(nodes, {"x0": (16, 32)}, weights={f"b{n}": normal(32) for n in range(40)})
    options = {"loss": "loss", "optimizer": "sgd:0.1,momentum=0.9", "micro_batches": 1}
    options["target"] = ipuc.Target(tiles=16, tile_bytes=200_000)
    piled = ipuc.pipeline().without("vertex-spread-small-variables")
    spread, plain = ipuc.compile(model, **options), ipuc.compile(model, pipeline=piled, **options)
    peaks = [exe.report()["memory"]["peak_tile_bytes"] for exe in (spread, plain)]
    assert peaks[0] < peaks[1]
    inputs = {"x0": normal(1, 16, 32)}
    spread.run(inputs, checked=True), plain.run(inputs, checked=True)
    assert_same(spread.weights(), plain.weights(), 0)
