"""A report as one self-contained page."""

import json
from importlib.resources import files
from typing import Any


def render(report: dict[str, Any]) -> str:
    """The page is ASCII. Its script builds text nodes from the data, and never markup."""
    # With no "<" in it, no name can end the element that holds the data.
    data = json.dumps(report, separators=(",", ":")).replace("<", "\\u003c")
    page = _read("page.html")
    # The data comes last, so that no name is taken for a marker.
    parts = {"/*STYLE*/": _read("page.css"), "/*SCRIPT*/": _read("page.js"), "/*DATA*/": data}
    for marker, text in parts.items():
        page = page.replace(marker, text)
    return page


def _read(name: str) -> str:
    return files("ipuc.report").joinpath(name).read_text("ascii")
