"""A report as one self-contained page."""

import json
from importlib.resources import files
from typing import Any

_SCRIPTS = "format.js", "chart.js", "table.js", "page.js"


def render(report: dict[str, Any], title: str = "") -> str:
    """Returns the report as an HTML page, in ASCII.

    The page's script turns the data into text nodes and never into markup.
    """
    # With no "<" in it, no name can end the element that holds the data.
    data = json.dumps(report | {"title": title}, separators=(",", ":")).replace("<", "\\u003c")
    page = read_part("page.html")
    # The data comes last, so that no name is taken for a marker.
    parts = {
        "/*STYLE*/": read_part("page.css"),
        "/*SCRIPT*/": "\n".join(map(read_part, _SCRIPTS)),
        "/*DATA*/": data,
    }
    for marker, text in parts.items():
        page = page.replace(marker, text)
    return page


def read_part(name: str) -> str:
    return files("ipuc.report").joinpath(name).read_text("ascii")
