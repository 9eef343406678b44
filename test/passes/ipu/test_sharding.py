"""Models on several IPUs."""

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc import ops
from ipuc.dialects import ipu
from ipuc.report.text import summary

from support import assert_same, check_model, make_model, node, normal, reference

SMALL = ipuc.Target(tiles=8, tile_bytes=60_000)


def language_model():
    """Six layers between a gather and a matmul that share their table."""
    nodes, weights = [node("Gather", "table ids", "h0")], {"table": normal(300, 128) / 4}
    for n in range(6):
        weights[f"w{n}"] = normal(128, 128) / 12
        nodes += [
            node("MatMul", f"h{n} w{n}", f"m{n}"),
            node("Tanh", f"m{n}", f"t{n}"),
            node("Add", f"t{n} h{n}", f"h{n + 1}"),
        ]
    nodes += [node("Transpose", "table", "head"), node("MatMul", "h6 head", "y")]
    inputs = {"ids": np.array([5, 299, 17])}
    return make_model(nodes, inputs, weights=weights), inputs


def test_the_refusal_says_how_many_ipus_would_do():
    model, inputs = language_model()
    with pytest.raises(ipuc.OutOfMemoryError, match=r"fits on (\d) IPUs") as refusal:
        ipuc.compile(model, target=SMALL)
    check_model(model, inputs, target=SMALL, ipus=refusal.value.report["ipus_needed"])


@pytest.mark.parametrize("ipus", [3, 4, 40])
def test_the_cut_is_balanced_and_narrow(ipus):
    model, inputs = language_model()
    report = check_model(model, inputs, target=SMALL, ipus=ipus).report()
    figures = report["ipus"]
    assert len(figures["each"]) == ipus
    assert sum(each["cycles"] for each in figures["each"]) == report["cycles"]["total"]
    assert figures["pipelined_samples_per_second"] > report["time"]["samples_per_second"]
    if ipus <= 4:
        assert [link["bytes"] for link in figures["links"]] == [3 * 128 * 4] * (ipus - 1)
        assert min(each["peak_tile_bytes"] for each in figures["each"]) > 30_000


@pytest.mark.parametrize("checked", [False, True])
def test_scopes_place_traced_ops(checked):
    def function(x, w):
        h = x @ w
        with ipuc.ipu_scope("/device:IPU:1"):
            (g,) = ops.repeat(3, lambda v: [ops.tanh(v @ w) + h], [h])
        return g * h

    x, w = normal(9, 20), normal(20, 20) / 5
    jitted = ipuc.jit(function, ipus=2, tiles=6, checked=checked)
    h = g = x @ w
    for _ in range(3):
        g = np.tanh(g @ w) + h
    np.testing.assert_allclose(jitted(x, w), g * h, atol=1e-5)
    links = [tuple(link.values()) for link in jitted.report()["ipus"]["links"]]
    assert links == [(0, 1, h.nbytes), (1, 0, h.nbytes)]


@pytest.mark.parametrize("checked", [False, True])
def test_all_reduce_and_copy_with_their_gradients(checked):
    module = ModuleOp([])
    graph = ipu.GraphBuilder(InsertPoint.at_end(module.body.block))
    inputs = {name: normal(70, 3) for name in "abc"}
    sums = graph.ops(
        ipu.AllReduceOp, *(graph.input(name, (70, 3)) for name in inputs), ipus=[2, 0, 1]
    )
    graph.output("y", sums[2])
    copy = graph.op(ipu.IpuCopyOp, sums[0], source=2, destination=0)
    graph.output("loss", (copy * sums[1]).sum())
    found = ipuc.compile(module, ipus=3, tiles=4, loss="loss", gradients=["a"]).run(inputs, checked)
    total = sum(inputs.values())
    assert_same(
        found, {"y": total, "loss": np.asarray((total**2).sum()), "Gradient___a": 2 * total}
    )


@pytest.mark.parametrize("checked", [False, True])
def test_training_gives_the_weights_of_one_ipu(checked):
    model, inputs = language_model()
    model.graph.node.extend([node("Mul", "y y", "z"), node("ReduceMean", "z", "loss", keepdims=0)])
    weights = []
    for ipus in (1, 3):
        executable = ipuc.compile(
            model, tiles=16, ipus=ipus, loss="loss", optimizer=ipuc.SGD(0.1, 0.9)
        )
        for _ in range(2):
            executable.run(inputs, checked)
        weights.append(executable.weights())
    assert_same(weights[1], weights[0])


def test_the_summary_shows_each_ipu_and_a_saved_program_keeps_them(tmp_path):
    model, inputs = language_model()
    executable = ipuc.compile(model, target=SMALL, ipus=3)
    executable.save(tmp_path / "model.ipux")
    loaded = ipuc.load(tmp_path / "model.ipux")
    assert loaded.report() == executable.report()
    assert_same(loaded.run(inputs, checked=True), reference(model, inputs))
    lines = summary(loaded.report()).splitlines()
    assert [line[:5] for line in lines if line.startswith("ipu")] == ["ipu 0", "ipu 1", "ipu 2"]
    assert "link    1 to 2: 1,536 bytes" in lines
