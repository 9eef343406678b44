"""Rewrites PopART's departures and session options in docs/reference/compatibility.md."""

from pathlib import Path

from generate_reference import listed, table, with_table

from ipuc.frontend.popart.options import FIELDS
from ipuc.onnx_io.popart_departures import DEPARTURES

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "compatibility.md"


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
        text = with_table(text, table(header, rows))
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
