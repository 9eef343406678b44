"""The page as a reader uses it, on a phone and on a laptop."""

import re

import pytest

import ipuc

from support import make_model, node, normal
from support.pages import cards, column
from support.programs import KINDS, report_of

both_widths = pytest.mark.parametrize("width", [375, 1366])

COLOUR_AT = """(canvas, [x, y]) => {
  const pixel = canvas.getContext("2d").getImageData(x, y, 1, 1).data;
  const code = `#${[...pixel].slice(0, 3).map((n) => n.toString(16).padStart(2, "0")).join("")}`;
  const style = getComputedStyle(canvas);
  const names = ["wait", "compute", "exchange", "sync"];
  return names.find((name) => style.getPropertyValue(`--${name}`) === code);
}"""


def numbers(texts):
    return [int(text.replace(",", "")) for text in texts]


def titled(page, title, table="nodes"):
    return column(page, page.locator(f"#{table} th").all_text_contents().index(title), table)


def tap(page, chart, report, cycle, height):
    """Taps a chart at a cycle and a share of its height, and returns the colour and the tip."""
    canvas = page.locator(f"#{chart} canvas")
    canvas.evaluate("(canvas) => canvas.scrollIntoView({block: 'center'})")
    page.evaluate("new Promise(requestAnimationFrame)")  # scrolling hides a tip
    box = canvas.bounding_box()
    x = 58 + (box["width"] - 58) * cycle / report["cycles"]["total"]
    y = 8 + (box["height"] - 28) * height
    page.touchscreen.tap(box["x"] + x, box["y"] + y)
    assert page.is_visible("#tip")
    return canvas.evaluate(COLOUR_AT, [x, y]), page.text_content("#tip")


@pytest.mark.parametrize("kind", KINDS)
def test_the_tables_add_up(visit, kind):
    report = report_of(kind)
    page, ipus = visit(report), report["ipus"]
    total = sum(each["cycles"] for each in ipus["each"])
    assert "100.0% of" in page.text_content("#node-count")
    crossing = sum(node["link_bytes"] for node in report["nodes"])
    assert sum(numbers(column(page, 2, "links"))) == crossing
    groupings = page.locator("#group option").evaluate_all("(all) => all.map((x) => x.value)")
    for by in groupings[1:]:
        page.select_option("#group", by)
        groups = numbers(titled(page, "Cycles"))
        assert sum(groups) == total
        assert titled(page, "Share") == [f"{cycles / total:.1%}" for cycles in groups]
        for number in range(min(len(groups), 4)):
            page.locator("#nodes td button").nth(number).click()
            assert sum(numbers(titled(page, "Cycles"))) == total + groups[number]
            page.locator("#nodes td button").nth(number).click()


@both_widths
def test_a_pipeline_shows_its_all_reduce_its_waits_and_its_slowest_ipu(visit, width):
    report = report_of("training pipeline")
    page, ipus = visit(report, width=width), report["ipus"]
    assert titled(page, "Pace", "each-ipu").index("bounds the rate") == ipus["bound_by"]
    assert titled(page, "To", "links").count("the other replicas") == 4
    after = (x for x in ipus["each"][0]["lane"] if x["start"] > report["pipeline"][-1]["start"])
    span = max((x for x in after if x["kind"] == "links"), key=lambda x: x["cycles"])
    middle = (span["start"] + span["end"]) / 2
    colour, tip = tap(page, "pipeline-chart", report, middle, 1 / 8)
    assert colour == "exchange" and "on the links" in tip
    colour, tip = tap(page, "pipeline-chart", report, middle, 7 / 8)
    assert colour == "wait" and tip.startswith("IPU 3 waits")
    now = 0
    for step in report["timeline"]:
        if step["kind"] == "wait":
            break
        now += step["compute"] + step["exchange"] + step["sync"]
    colour, tip = tap(page, "timeline-chart", report, now + step["sync"] / 2, 0.6)
    assert colour == "wait" and "waits for the others" in tip
    assert "waiting" in cards(page)["Cycles"][1]


@both_widths
def test_a_row_opens_to_all_its_cells_and_its_whole_name(visit, width):
    report = report_of("pipelined")
    page = visit(report, width=width)
    page.fill("#filter", "layer2/up/MatMul")
    page.tap("#nodes tbody tr td >> nth=1")
    keys, values = (page.locator(f"#nodes .details {tag}") for tag in ("dt", "dd"))
    shown = dict(zip(keys.all_text_contents(), values.all_text_contents(), strict=True))
    assert shown["Node"] == "a_model_with_a_long_name/layer2/up/MatMul" and shown["IPU"] == "2"
    assert re.fullmatch(r"Cuts (the \w+|each sum) into \d+ parts.*", shown["Plan"])
    for value in values.all():
        box = value.bounding_box()
        assert box["x"] + box["width"] <= width
    assert page.evaluate("document.documentElement.scrollWidth") == width
    page.locator("#nodes tbody tr").first.press("Enter")
    assert values.count() == 0


def test_a_plan_names_the_model_s_axes_also_where_the_weights_are_streamed(visit):
    model = make_model([node("MatMul", "x w", "y")], {"x": (1, 64)}, w=normal(64, 8192))
    report = ipuc.compile(model, tiles=64).report()
    assert [x["streams_weights"] for x in report["nodes"] if x["plan"]] == [True]
    [plan] = filter(None, titled(visit(report), "Plan"))
    assert "the outputs into" in plan and "rows" not in plan


def test_the_plan_is_in_view_on_a_laptop(visit):
    page = visit(report_of("training pipeline"), width=1366)
    box = page.locator("#nodes th", has_text="Plan").bounding_box()
    frame = page.locator("#cycles .scroll").bounding_box()
    assert box["x"] + box["width"] <= frame["x"] + frame["width"]


@both_widths
def test_the_bytes_of_variables_are_in_view(visit, width):
    page = visit(report_of("training pipeline"), width=width)
    tables = page.locator(".pair .scroll", has=page.locator("td.name")).all()
    assert [x.evaluate("x => x.scrollWidth - x.clientWidth") for x in tables] == [0, 0]


@both_widths
def test_an_exchange_says_what_from_where_for_whom_and_how_much(visit, width):
    report = report_of("single")
    page, copy = visit(report, width=width), report["copies"]["largest"][0]
    page.tap("#largest-copies tbody tr td >> nth=0")
    shown = page.text_content("#largest-copies .details")
    for part in (copy["type"], copy["source"]["name"], copy["name"], f"{copy['bytes']:,}"):
        assert part in shown
    steps = report["timeline"]
    widest = max(
        (step for step in steps if "moves" in step),
        key=lambda step: step["sync"] + step["exchange"],
    )
    now = sum(x["compute"] + x["exchange"] + x["sync"] for x in steps[: steps.index(widest)])
    _, tip = tap(
        page, "timeline-chart", report, now + (widest["sync"] + widest["exchange"]) / 2, 0.9
    )
    moves, reader = widest["moves"], report["nodes"][widest["node"]]["name"]
    assert tip.startswith(f"Moves {moves['type']} from {moves['source']['name']}")
    assert f"for {reader}" in tip and f"{moves['bytes']:,} bytes" in tip


@both_widths
def test_a_zoomed_chart_has_a_reset(visit, width):
    page = visit(report_of("single"), width=width)
    chart, reset = page.locator("#tile-chart canvas"), page.locator("#tile-chart .reset")
    chart.scroll_into_view_if_needed()
    whole, box = chart.get_attribute("aria-label"), chart.bounding_box()
    assert not reset.is_visible()
    page.mouse.move(box["x"] + 100, box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 80)
    page.mouse.up()
    assert chart.get_attribute("aria-label") != whole
    reset.tap()
    assert chart.get_attribute("aria-label") == whole and not reset.is_visible()


@both_widths
def test_the_focus_survives_opening_a_group(visit, width):
    page = visit(report_of("single"), width=width)
    page.select_option("#group", "1")
    page.focus("#nodes td button:text-is('layer2')")
    for expanded in ("true", "false"):
        page.keyboard.press("Enter")
        focused = page.locator(":focus")
        assert (focused.text_content(), focused.get_attribute("aria-expanded")) == (
            "layer2",
            expanded,
        )


@both_widths
def test_a_decoder_s_page_has_its_cache_and_both_its_programs(visit, width):
    report = report_of("generating")
    shown = cards(visit(report, width=width))
    assert "keys and values" in shown["Cache"][1] and "Samples a second" not in shown
    for entry in report["entries"]:
        share = entry["peak_tile_bytes"] / report["target"]["tile_bytes"]
        assert f"{entry['name']}'s" in shown["Memory"][1] and f"{share:.1%}" in shown["Memory"][1]
