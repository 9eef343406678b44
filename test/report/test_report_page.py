import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import ipuc
from ipuc.report.html import render
from ipuc.target import Target

from support import make_model, node, normal
from support.pages import cards, column

HOSTILE = "</script><script>document.title='run'</script><img src=x><!--<script>/*DATA*/"


def report_of(batch=8, width=64, **options):
    nodes = [
        node("MatMul", "x w", "a", name="layer"),
        node("Tanh", "a", "b", name=HOSTILE),
        node("Softmax", "b", "y", name="last"),
    ]
    for each, scopes in zip(nodes, (["body", "body.fc"], ["body"], []), strict=True):
        value = repr(["", *scopes, "call"])
        each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=value)
    model = make_model(nodes, {"x": (batch, width)}, w=normal(width, 32))
    try:
        return ipuc.compile(model, **options).report()
    except ipuc.OutOfMemoryError as error:
        return error.report


def small_chip(data_bytes):
    return Target(name="small", tiles=4, tile_bytes=data_bytes + Target().reserved_bytes)


def test_the_time_follows_from_the_cycles_and_the_tensors():
    report = report_of()
    seconds = report["cycles"]["total"] / 1.33e9
    link = 2 * 8.81e-6 + 8 * (64 + 32) * 4 / 5.5e9
    assert report["time"] == {
        "latency_seconds": pytest.approx(seconds),
        "batch": 8,
        "samples_per_second": pytest.approx(8 / seconds),
        "host_link_seconds": pytest.approx(link),
        "remote_memory_seconds": 0,
        "samples_per_second_with_transfers": pytest.approx(8 / (seconds + link)),
        "bound_by": "host link",
        "bytes_to_device": 8 * 64 * 4,
        "bytes_to_host": 8 * 32 * 4,
    }


@pytest.mark.parametrize(("other", "batch"), [((4, 1), 4), ((), 4), ((3,), 1)])
def test_the_batch_is_the_first_extent_that_the_inputs_share(other, batch):
    model = make_model([node("Add", "x z", "y")], {"x": (4, 3), "z": other})
    assert ipuc.compile(model).report()["time"]["batch"] == batch


def test_the_parts_add_up():
    report = report_of()
    memory, exchanged = report["memory"], report["work"]["exchanged_bytes"]
    assert json.loads(json.dumps(report)) == report
    assert max(step["bytes"] for step in memory["live_by_step"]) == memory["peak_total_bytes"]
    assert sum(live["bytes"] for live in memory["live_at_peak"]) == memory["peak_total_bytes"]
    assert sum(each["exchanged_bytes"] for each in report["nodes"]) == exchanged
    assert sum(copy["bytes"] for copy in report["copies"]["largest"]) == exchanged > 0
    for part in ("compute", "exchange", "sync"):
        assert sum(step[part] for step in report["timeline"]) == report["cycles"][part]
    assert report["advice"] == []


def test_a_plan_accounts_for_its_tiles_and_serial_steps():
    model = make_model([node("Conv", "x w", "y")], {"x": (2, 32, 24, 24)}, w=normal(64, 32, 3, 3))
    report = ipuc.compile(model, target=Target(tiles=16), memory_share=0.05).report()
    (conv,) = [each for each in report["nodes"] if each["plan"]]
    *splits, serial = conv["plan"].values()
    assert np.prod(np.hstack(splits)) == conv["tiles"]
    assert serial > 1
    assert "Conv" in conv["vertex"]


def test_the_advice_tells_weights_from_activations():
    heavy = " ".join(report_of(batch=2, width=512, target=small_chip(12_000))["advice"])
    assert "weights alone do not fit" in heavy
    assert "--precision float16" in heavy
    assert "smaller batch:" not in heavy
    assert "larger chip" in heavy
    wide = " ".join(report_of(batch=1024, target=small_chip(32_000))["advice"])
    assert "--largest batch" in wide and "`" not in wide + heavy
    part = " ".join(report_of(batch=2, width=8192, tiles=1)["advice"])
    assert "1 of 1,472 tiles" in part and "mk1" not in part


def test_the_page_stands_alone():
    page = render(report_of())
    assert page.isascii()
    assert page.count("</script>") == 2
    assert not re.search(r"https?:|<link|<img|url\(|@import", page)


def test_the_table_of_nodes(visit):
    report = report_of()
    page = visit(report, HOSTILE)
    nodes = sorted(report["nodes"], key=lambda each: -each["cycles"])
    cycles = {each["name"]: each["cycles"] for each in nodes}
    assert (page.title(), page.locator("script, img").count()) == (HOSTILE, 2)
    assert column(page, 0) == list(cycles)
    assert dict(zip(cycles, column(page, 2), strict=True))["layer"] == "body.fc"
    assert column(page, 3) == [f"{count:,}" for count in cycles.values()]
    page.click("#nodes th button:text-is('Cycles')")
    assert column(page, 3) == [f"{count:,}" for count in sorted(cycles.values())]
    for words, found in {"softm ": ["last"], "matmul FC": ["layer"], "conv": []}.items():
        page.fill("#filter", words)
        assert column(page, 0) == found
    page.fill("#filter", "")
    page.select_option("#group", "1")
    assert sorted(column(page, 0)) == ["(top level)", "body"]
    assert f"{cycles['layer'] + cycles[HOSTILE]:,}" in column(page, 3)
    page.click("#nodes td button:text-is('body')")
    assert {"layer", HOSTILE} < set(column(page, 0))


def test_the_controls_agree_with_the_table_after_back(visit):
    page = visit(report_of())
    page.fill("#filter", "last")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#nodes tbody tr")).to_have_count(1 if page.input_value("#filter") else 3)


RED_SPAN = """(canvas) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const xs = [];
  for (let n = 0; n < data.length; n += 4) {
    if (data[n] > 200 && data[n + 1] < 70 && data[n + 3] > 200) xs.push(((n / 4) % width) / width);
  }
  return [xs.reduce((a, b) => Math.min(a, b), 1), xs.reduce((a, b) => Math.max(a, b), 0)];
}"""


def overflow_on_the_second_ipu(**options):
    nodes = [node("MatMul", "x w", "a", name="a/long/path/" * 8), node("MatMul", "a v", "y")]
    model = make_model(nodes, {"x": (4, 64)}, w=normal(64, 64), v=normal(64, 1024))
    with pytest.raises(ipuc.OutOfMemoryError) as refusal:
        ipuc.compile(model, target=small_chip(40_000), ipus=2, **options)
    return refusal.value.report


def test_an_overflow_on_a_later_ipu_shows(visit):
    report = overflow_on_the_second_ipu(replicas=2, micro_batches=4)
    page = visit(report)
    shown = cards(page)
    assert shown["Memory"][0] == "Does not fit" and "4 tiles over" in shown["Memory"][1]
    assert "if it fitted" in shown["Samples a second"][1]
    assert shown["Replicas"][0] == "2"
    assert column(page, 1, "each-ipu") == ["Fits", "Does not fit"]
    assert column(page, 2, "links") == [f"{report['ipus']['links'][0]['bytes']:,}"]
    assert page.locator("#advice li").all_text_contents() == report["advice"]
    assert page.is_visible("#pipeline-chart canvas")
    first, last = page.locator("#tile-chart canvas").evaluate(RED_SPAN)
    assert 0.5 < first < 0.6 < 0.95 < last


def test_a_drag_past_the_edge_zooms_and_a_tip_stays_on_the_screen(visit):
    report = report_of()
    page = visit(report)
    chart, end = page.locator("#timeline-chart canvas"), report["cycles"]["total"]
    chart.evaluate("(canvas) => canvas.scrollIntoView(false)")
    box = chart.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, 695)
    tip = page.locator("#tip").bounding_box()
    assert tip["y"] + tip["height"] <= 700
    page.mouse.down()
    page.mouse.move(1399, box["y"] - 50, steps=4)
    page.mouse.up()
    start, stop = re.findall(r"\d+", chart.get_attribute("aria-label").replace(",", ""))
    assert (int(start), int(stop)) == (pytest.approx(end / 2, rel=0.1), end)
    chart.dblclick()
    assert chart.get_attribute("aria-label") == f"Chart from cycle 0 to {end:,}"


def test_a_phone_shows_the_figures_without_scrolling_sideways(visit):
    page = visit(overflow_on_the_second_ipu(replicas=2), "a_long_name_" * 8, width=375)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    for table in ("nodes", "fullest", "peak", "largest-copies", "transfers", "each-ipu"):
        box = page.locator(f"#{table}").bounding_box()
        assert box["x"] + box["width"] <= 375, table
