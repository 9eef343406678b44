"""Each node and each large variable of a report says what it is, and whose."""

import math

import numpy as np
import pytest

import ipuc

from support import make_model, node, normal
from support.programs import KINDS, LAYERS, TRAINING, layers, report_of


def variables(report):
    return report["memory"]["largest_live"] + report["memory"]["live_at_peak"]


def names(rows, op):
    return {row["name"] for row in rows if row["op"] == op}


def scalar(value):
    return np.array(value, np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_nameless_or_named_for_an_op_of_the_ir(kind):
    report = report_of(kind)
    rows = report["nodes"] + variables(report)
    assert [row for row in rows if not row["name"] or "." in row["op"]] == []


def test_a_merged_all_reduce_counts_its_gradients():
    report = ipuc.compile(layers(), tiles=64, replicas=2, **TRAINING).report()
    assert names(report["nodes"], "AllReduce") == {f"gradients of {2 * LAYERS} weights"}


def test_a_single_all_reduce_is_in_the_module_of_its_weight():
    apart = ipuc.pipeline().without("ipu-merge-collectives")
    report = ipuc.compile(layers(), tiles=32, replicas=2, pipeline=apart, **TRAINING).report()
    scopes = {row["name"]: row["scope"] for row in report["nodes"] if row["op"] == "AllReduce"}
    assert scopes["gradient of u1"] == "layer1/layer1.up/AllReduce"


def test_the_collectives_of_a_sharded_optimizer_say_what_they_carry():
    report = ipuc.compile(layers(), tiles=64, replicas=2, shard_optimizer=True, **TRAINING).report()
    assert "gradients of 8 weights" in names(report["nodes"], "ReduceScatter")
    assert names(report["nodes"], "AllGather") == {"new values of 8 weights"}


def test_an_all_reduce_of_slices_is_named_for_its_product():
    found = names(report_of("tensor-parallel")["nodes"], "AllReduce")
    assert "a_model_with_a_long_name/layer0/down/MatMul" in found


def test_the_variables_of_training_carry_their_weights_names():
    report = ipuc.compile(layers(), tiles=32, ipus=2, micro_batches=4, **TRAINING).report()
    weights = {f"{kind}{n}" for kind in "ud" for n in range(LAYERS)}
    for op in ("OptimizerState", "GradientAccumulator"):
        assert set() < names(variables(report), op) <= weights
    scopes = {row["name"]: row["scope"] for row in report["nodes"] if row["op"] == "Optimizer"}
    assert scopes["d2"].startswith("layer2/layer2.down/")
    assert "a_model_with_a_long_name/layer1/up/MatMul" in names(report["nodes"], "MatMulGrad")


def test_a_stash_is_named_for_the_node_that_fills_it():
    nodes = [node("MatMul", "x u", "h"), node("Tanh", "h", "t"), node("MatMul", "t d", "y")]
    nodes.append(node("ReduceSumSquare", "y", "loss", keepdims=0))
    model = make_model(nodes, {"x": (256, 8)}, weights={"u": normal(8, 8), "d": normal(8, 8)})
    for each in model.graph.node:
        each.name = each.output[0]
    report = ipuc.compile(model, tiles=8, ipus=2, cut=["y"], micro_batches=4, **TRAINING).report()
    assert {"x", "t"} <= names(variables(report), "Stash")


def test_a_decoders_state_is_a_cache():
    report = report_of("generating")
    assert set() < {name.split(".")[0] for name in names(variables(report), "Cache")}
    assert names(report["nodes"], "CacheUpdate")


@pytest.mark.parametrize("has_scopes", [True, False])
def test_merged_products_are_in_the_module_that_holds_them_all(has_scopes):
    nodes = [node("MatMul", f"x w{part}", part) for part in "qkv"]
    for part, each in zip("qkv", nodes, strict=True):
        each.name = part if has_scopes else f"/layer/attention/{part}/MatMul"
        if has_scopes:
            scopes = repr(["", "layer", "attention", part, "linear"])
            each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    name = " + ".join(each.name for each in nodes)
    weights = {f"w{part}": normal(64, 64) + n for n, part in enumerate("qkv")}
    model = make_model([*nodes, node("Sum", "q k v", "y")], {"x": (8, 64)}, weights=weights)
    (merged,) = (row for row in ipuc.compile(model).report()["nodes"] if row["op"] == "MatMul")
    assert (merged["name"], merged["scope"].lstrip("/")) == (name, "layer/attention/MatMul")


_ROOT = ["Mul c c:s", "ReduceMean s:v", "Add v epsilon:e", "Sqrt e:r", "Div c r:y"]
IDIOMS = {
    "LayerNormalization": ["ReduceMean x:m", "Sub x m:c", *_ROOT],
    "RMSNormalization": ["Relu x:c", *_ROOT],
    "Gelu": ["Div x root:a", "Erf a:e", "Add e one:g", "Mul x g:p", "Mul p half:y"],
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_an_idiom_says_what_it_is_and_keeps_the_name_of_its_last_node(idiom):
    nodes = [node(*text.replace(" ", ":", 1).split(":")) for text in IDIOMS[idiom]]
    nodes[-1].name = "last"
    numbers = {"epsilon": 1e-5, "root": math.sqrt(2), "one": 1, "half": 0.5}
    read = {name for each in nodes for name in each.input}
    weights = {name: scalar(value) for name, value in numbers.items() if name in read}
    report = ipuc.compile(make_model(nodes, {"x": (64,)}, weights=weights), tiles=4).report()
    assert names(report["nodes"], idiom) == {"last"}
