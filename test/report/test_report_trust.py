"""The report's account of how far its cycles have been checked."""

import numpy as np
import pytest

import ipuc
from ipuc.report.text import summary

from support import make_model, node, normal

IDS = np.zeros(64, np.int64)


@pytest.mark.parametrize(
    ("nodes", "inputs", "kind"),
    [
        ([node("MatMul", "x w", "y")], {"x": (256, 256), "w": (256, 256)}, "products"),
        ([node("Conv", "x w", "y")], {"x": (1, 32, 32, 32), "w": (32, 32, 3, 3)}, "convolutions"),
        ([node("Gather", "x i", "y")], {"x": (4096, 64), "i": IDS}, "gathers"),
        (
            [node("ScatterND", "x i u", "y", reduction="add")],
            {"x": (4096, 64), "i": IDS[:, None], "u": (64, 64)},
            "scatters",
        ),
        ([node("ReduceSum", "x", "y")], {"x": (256, 256)}, "sums"),
    ],
)
def test_an_op_counts_as_its_kind_with_its_exchanges(nodes, inputs, kind):
    report = ipuc.compile(make_model(nodes, inputs)).report()
    first = report["trust"]["kinds"][0]
    assert first["kind"] == kind and 0 < first["median_error"] < 0.5
    assert first["cycles"] > 0.8 * report["cycles"]["total"]
    assert f"median errors: {kind}" in summary(report)


@pytest.mark.parametrize("options", [{}, {"ipus": 2, "micro_batches": 4}, {"replicas": 2}], ids=str)
def test_the_kinds_add_up_to_the_cycles(options):
    nodes = [node("MatMul", "x w", "a"), node("Tanh", "a", "t"), node("MatMul", "t v", "y")]
    nodes.append(node("ReduceSumSquare", "y", "loss", keepdims=0))
    model = make_model(nodes, {"x": (64, 64)}, w=normal(64, 64), v=normal(64, 64))
    report = ipuc.compile(model, loss="loss", optimizer="sgd:0.1", **options).report()
    kinds, total = report["trust"]["kinds"], report["cycles"]["total"]
    assert sum(each["cycles"] for each in kinds) == total
    assumed = {each["kind"]: each["cycles"] for each in kinds if each["median_error"] is None}
    assert report["trust"]["assumed_share"] == pytest.approx(sum(assumed.values()) / total)
    assert ("links between IPUs" in assumed) == bool(options)


def test_elementwise_work_is_not_called_checked():
    report = ipuc.compile(make_model([node("Erf", "x", "y")], {"x": (64, 64)})).report()
    assert "0% of the cycles are of kinds checked on real chips" in summary(report)
