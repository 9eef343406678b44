"""The result of a search as one self-contained page, which plots rate against latency and IPUs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from itertools import pairwise

from . import tuning
from .html import read_part
from .plain import plain
from .text import duration, rate
from .tuning import Row

_COLOURS = "compute", "exchange", "sync", "good", "bad", "odd", "tight", "fixed"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(
    title: str,
    commands: Mapping[str, tuple[Row, str]],
    front: Sequence[Row],
    tried: Sequence[Row],
    max_latency: float,
) -> str:
    """Returns the page, in ASCII. `commands` has the best trial first, under its heading."""
    best, _ = next(iter(commands.values()))
    cards = [
        ("", f"{best.unit}, with transfers", rate(best.rate)),
        ("", "Latency", duration(best.latency)),
        ("", "IPUs", f"{best.ipus:,}"),
        (best.verdict, f"Memory, {best.fullness:.0%} full", best.verdict.capitalize()),
    ]
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>ipuc tune</title><style>{read_part('page.css')}{read_part('front.css')}</style>",
        f'</head><body><header><h1>{_text(title)}</h1></header><div id="cards">',
        *(f'<div class="card {kind}">{label}<b>{value}</b></div>' for kind, label, value in cards),
        "</div>",
        *(
            f"<section><h2>{_text(heading)}</h2><p>{_text(tuning.figures_text(row))}</p>"
            f"<pre>{_text(command)}</pre></section>"
            for heading, (row, command) in commands.items()
        ),
        "<section><h2>Estimated rate against latency</h2>",
        "<p>Each point is a program that was compiled. Hollow ones are tight, and faint ones are "
        "off the front or too slow.</p>",
        *_plot(front, [row for row in tried if row.verdict != "overflows"], max_latency),
        f"</section><section><h2>The front</h2>{_table(front)}</section>",
        f"<section><h2>All that were tried</h2>{_table(tried)}</section></body></html>",
    ]
    return "\n".join(parts).encode("ascii", "xmlcharrefreplace").decode()


def _text(text: str) -> str:
    return escape(plain(text))


def _table(rows: Sequence[Row]) -> str:
    heading, *body = tuning.cells(rows)
    lines = [
        "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"
        for tag, cells in [("th", heading), *(("td", cells) for cells in body)]
    ]
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def _plot(front: Sequence[Row], rows: Sequence[Row], max_latency: float) -> Iterator[str]:
    """Yields the chart. Its coordinates are percentages, so that its text keeps its size."""
    latencies = [max(row.latency, 1e-9) for row in rows]
    has_limit = max_latency < 4 * max(latencies)
    low, high = min(latencies) / 1.2, max(*latencies, max_latency if has_limit else 0) * 1.2
    rates = _rate_ticks(max(row.rate for row in rows))

    def x(latency: float) -> str:
        return f"{math.log(max(latency, low) / low) / math.log(high / low):.2%}"

    def y(value: float) -> str:
        return f"{1 - value / rates[-1]:.2%}"

    yield f'<div class="plot"><svg role="img" aria-label="{rows[0].unit} against latency">'
    for value in rates:
        yield f'<line x2="100%" y1="{y(value)}" y2="{y(value)}"/>'
        yield f'<text x="-6" y="{y(value)}" dy="4" text-anchor="end">{_short(value)}</text>'
    for value in _latency_ticks(low, high):
        label = f"{value * 1e6:g} us" if value < 1e-3 else f"{value * 1e3:g} ms"
        yield f'<line x1="{x(value)}" x2="{x(value)}" y2="100%"/>'
        yield f'<text x="{x(value)}" y="100%" dy="16" text-anchor="middle">{label}</text>'
    if has_limit:
        yield f'<line class="limit" x1="{x(max_latency)}" x2="{x(max_latency)}" y2="100%"/>'
    counts = sorted({row.ipus for row in rows})
    for number, count in enumerate(counts):
        yield f'<g style="color: var(--{_COLOURS[number % len(_COLOURS)]})">'
        yield from _series([row for row in rows if row.ipus == count], front, x, y)
        yield "</g>"
    yield '</svg></div><div class="legend">'
    for number, count in enumerate(counts):
        colour = _COLOURS[number % len(_COLOURS)]
        yield f'<i style="background: var(--{colour})"></i>{tuning.ipus_text(count)}'
    yield '<i style="background: var(--bad); width: 2px"></i>the limit' * has_limit + "</div>"


def _series(
    rows: Sequence[Row], front: Sequence[Row], x: Callable[[float], str], y: Callable[[float], str]
) -> Iterator[str]:
    """Yields the points for one number of IPUs, and the line that no point of theirs is above."""
    edge: list[Row] = []
    for row in sorted((row for row in rows if row in front), key=lambda row: row.latency):
        edge += [row] if not edge or row.rate > edge[-1].rate else []
    for a, b in pairwise(edge):
        yield f'<line x1="{x(a.latency)}" y1="{y(a.rate)}" x2="{x(b.latency)}" y2="{y(b.rate)}"/>'
    for row in rows:
        place = f'cx="{x(row.latency)}" cy="{y(row.rate)}" r="5"'
        kinds, tip = row.verdict + " off" * (row not in front), _text(tuning.describe(row))
        yield f'<circle class="{kinds}" {place}><title>{tip}</title></circle>'


def _rate_ticks(most: float) -> list[float]:
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= most)
    return [step * number for number in range(math.floor(most / step) + 2)]


def _latency_ticks(low: float, high: float) -> list[float]:
    """Returns at most five round values for a logarithmic axis."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks: list[float] = []
    for factors in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 2, 5), (1, 3), (1,):
        ticks = [x for power in powers for f in factors if low <= (x := f * 10.0**power) <= high]
        if len(ticks) <= 5:
            break
    return ticks[:: math.ceil(len(ticks) / 5) or 1]


def _short(value: float) -> str:
    power = min(math.floor(math.log10(max(value, 1)) / 3), 3)
    return f"{value / 1000**power:g}{['', 'k', 'M', 'G'][power]}"
