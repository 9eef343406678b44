"""The report's figures agree with one another, for each kind of program."""

from collections import Counter

import pytest

from support.programs import BATCH, HIDDEN, KINDS, LAYERS, MICRO_BATCHES, WIDTH, report_of

each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
def test_each_ipu_s_nodes_and_lane_sum_to_its_cycles(kind):
    report = report_of(kind)
    for each in report["ipus"]["each"]:
        own = [node["cycles"] for node in report["nodes"] if node["ipu"] == each["ipu"]]
        assert sum(own) == sum(span["cycles"] for span in each["lane"]) == each["cycles"] > 0


@each_kind
def test_the_lanes_cover_the_run_and_no_ipu_does_two_things_at_once(kind):
    report, ends = report_of(kind), Counter()
    for each in report["ipus"]["each"]:
        starts, taken = [span["start"] for span in each["lane"]], Counter()
        for span in each["lane"]:
            assert report["nodes"][span["node"]]["ipu"] == each["ipu"]
            taken[span["start"], span["end"]] += span["cycles"]
            ends[span["start"]] = span["end"]
        assert all(cycles <= end - start for (start, end), cycles in taken.items())
        assert len(set(starts)) == len(taken)
    assert [*sorted(ends), report["cycles"]["total"]] == [0, *sorted(ends.values())]


@each_kind
def test_each_byte_between_ipus_is_on_a_link_and_with_a_node(kind):
    report = report_of(kind)
    listed = [*report["ipus"]["links"], *report["ipus"]["collectives"]]
    assert sum(x["bytes"] for x in listed) == sum(x["link_bytes"] for x in report["nodes"])
    assert bool(listed) == (kind not in ("single", "generating"))


def test_the_bytes_on_the_links_are_those_of_the_tensors():
    activation, weights = BATCH * WIDTH * 4, LAYERS * 2 * WIDTH * HIDDEN * 4
    links = report_of("pipelined")["ipus"]["links"]
    assert [link["bytes"] for link in links] == [(MICRO_BATCHES + 3) * activation] * 3
    # Of two members, each sends half of a tensor to be summed, and then its half of the sum.
    [gradients], [sums] = (
        report_of(kind)["ipus"]["collectives"] for kind in ("replicated", "tensor-parallel")
    )
    assert gradients == {"ipu": 0, "among": "replicas", "bytes": weights}
    assert sums["among"] == "slices" and 0 <= sums["bytes"] - LAYERS * activation <= 8  # the loss


def test_equal_layers_of_a_pipeline_show_equal_cycles_each_on_its_ipu():
    report = report_of("pipelined")
    products = [node for node in report["nodes"] if node["name"].endswith("up/MatMul")]
    products.sort(key=lambda node: node["name"])
    assert [node["ipu"] for node in products] == [0, 1, 2, 3]
    assert [x["compute"] for x in products] == pytest.approx([products[1]["compute"]] * 4, rel=0.2)
    assert all(node["tiles"] > 1 for node in report["nodes"] if node["op"] in ("MatMul", "Tanh"))
    work = [
        sum(x["cycles"] for x in each["lane"] if x["turns"] > 1) for each in report["ipus"]["each"]
    ]
    assert work[report["ipus"]["bound_by"]] >= 0.95 * max(work)
    assert report_of("sharded")["ipus"]["bound_by"] is None


def test_an_exchange_names_its_source_and_its_reader():
    largest = report_of("single")["copies"]["largest"]
    sources = {x["source"]["name"].split("/", 1)[-1] for x in largest if "layer1" in x["name"]}
    assert {"layer0/down/MatMul", "layer1/up/Tanh"} <= sources
