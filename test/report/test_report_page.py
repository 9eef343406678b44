import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import ipuc
from ipuc.report.html import render
from ipuc.target import Target

from support import make_model, node, normal

HOSTILE = "</script><script>document.title='run'</script><img src=x><!--<script>/*DATA*/"
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --dump-dom""".split()  # noqa: SIM905

# Uses the page as a reader would, and leaves what it saw in the document.
VISITOR = """<script>
const all = (query) => [...document.querySelectorAll(query)];
const rows = () => all("#nodes tbody tr").map((row) => [...row.cells].map((c) => c.textContent));
const click = (title) => all("#nodes th button").find((b) => b.textContent === title).click();
const set = (id, value, event) =>
  Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event(event));
const isPainted = (canvas) => {
  const { width, height } = canvas;
  const pixels = canvas.getContext("2d").getImageData(0, 0, width, height).data;
  return pixels.filter((value, n) => n % 4 === 3 && value).length > 0.1 * width * height;
};
const seen = { loaded: rows(), painted: all("canvas").map(isPainted) };
seen.advice = all("#advice:not([hidden]) li").map((item) => item.textContent);
seen.verdict = all(".card b")[0].textContent;
click("Cycles"); seen.ascending = rows();
click("Op"); seen.byOp = rows();
set("group", "1", "change"); click("Node"); seen.grouped = rows();
all("#nodes td button")[1].click(); seen.opened = rows();
set("group", "", "change"); set("filter", "softm", "input"); seen.filtered = rows();
Object.assign(seen, { title: document.title, elements: all("script, img").length });
document.body.replaceChildren(Object.assign(document.createElement("pre"), {
  id: "seen", textContent: JSON.stringify(seen) }));
</script>"""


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
    assert report["time"] == {
        "latency_seconds": pytest.approx(seconds),
        "batch": 8,
        "samples_per_second": pytest.approx(8 / seconds),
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
    assert "Use a batch" not in heavy
    assert "larger chip" in heavy
    wide = " ".join(report_of(batch=1024, target=small_chip(32_000))["advice"])
    likely = int(re.search(r"(\d+) would fit", wide)[1])
    assert report_of(batch=likely // 2, target=small_chip(32_000))["memory"]["fits"]


def test_the_page_stands_alone():
    page = render(report_of())
    assert page.isascii()
    assert page.count("</script>") == 2
    assert not re.search(r"https?:|<link|<img|url\(|@import", page)


@pytest.fixture
def browser():
    names = filter(None, [os.environ.get("IPUC_BROWSER")])
    names = list(names) or ["chromium", "chromium-browser", "google-chrome"]
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    give_up = pytest.fail if os.environ.get("IPUC_BROWSER") else pytest.skip
    give_up(f"found none of {names}: install Chromium, or name it in IPUC_BROWSER")


def test_the_page_in_a_browser(browser, tmp_path):
    report, page = report_of(batch=1024, target=small_chip(32_000)), tmp_path / "report.html"
    page.write_text(render(report).replace("</body>", f"{VISITOR}</body>"))
    # Chromium refuses to start its sandbox as root.
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r'<pre id="seen">(.*)</pre>', dom)[1]))

    def column(view, number=0):
        return [row[number] for row in seen[view]]

    nodes = sorted(report["nodes"], key=lambda each: -each["cycles"])
    cycles = {each["name"]: each["cycles"] for each in nodes}
    assert column("loaded") == list(cycles)
    assert column("loaded", 2) == [f"{count:,}" for count in cycles.values()]
    assert column("ascending", 2) == column("loaded", 2)[::-1]
    assert column("byOp", 1) == sorted(each["op"] for each in nodes)
    assert column("grouped") == ["(top level)", "body"]
    assert column("grouped", 2)[1] == f"{cycles['layer'] + cycles[HOSTILE]:,}"
    assert set(column("opened")[2:]) == {"layer", HOSTILE}
    assert column("filtered") == ["last"]
    assert seen["painted"] == [True] * 3
    assert (seen["verdict"], seen["advice"]) == ("Does not fit", report["advice"])
    assert (seen["title"], seen["elements"]) == ("ipuc report", 3)
