"""Rewrites the tables of departures and of session options in docs/popart.md from the code."""

import re
from pathlib import Path

from generate_reference import listed, table

from ipuc.frontend.popart.options import FIELDS
from ipuc.onnx_io.popart_departures import DEPARTURES

PAGE = Path(__file__).parents[1] / "docs" / "popart.md"


def departure_rows():
    for departure in sorted(set(DEPARTURES.values()), key=lambda each: each.op_types):
        domain = f" (`{departure.domain}`)" if departure.domain else ""
        yield ", ".join(departure.op_types) + domain, departure.meaning


def option_rows():
    for treatment, defaults in FIELDS.items():
        yield treatment.value, listed(sorted(defaults, key=str.lower))


def page():
    text = PAGE.read_text(encoding="utf-8")
    tables = {("Op", "In a session"): departure_rows(), ("Treatment", "Fields"): option_rows()}
    for header, rows in tables.items():
        new = table(header, rows)
        (old,) = re.findall(rf"^{re.escape(new.splitlines()[0])}(?:\n\|.*)*", text, re.MULTILINE)
        text = text.replace(old, new)
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
