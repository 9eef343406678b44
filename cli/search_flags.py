"""Reads the durations and the lists that `ipuc tune` takes."""

import re
from collections.abc import Sequence
from typing import Any

import click

_DURATION = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-zµμ]*)\s*")
_UNITS = {
    "ns": 1e9,
    "us": 1e6,
    "µs": 1e6,
    "μs": 1e6,
    "ms": 1e3,
    "s": 1,
    "min": 1 / 60,
    "h": 1 / 3600,
}
"""How many of each make a second."""
_WORDS = {"none": None, "true": True, "yes": True, "false": False, "no": False}


class Duration(click.ParamType):  # pyright: ignore[reportMissingTypeArgument]
    """A positive time with its unit, as seconds. Without a unit it is `bare`, or else refused."""

    name = "time"

    def __init__(self, example: str, bare: str = "") -> None:
        self._example, self._bare = example, bare

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        match = _DURATION.fullmatch(str(value).lower())
        if match is None or not 0 < float(match[1]) < float("inf"):
            self.fail(
                f"expected a positive time, such as {self._example}, not {value!r}", param, ctx
            )
        if (unit := match[2] or self._bare) not in _UNITS:
            units = "us, ms, s, min or h"
            self.fail(
                f"{value!r} needs one of the units {units}, as in {self._example}", param, ctx
            )
        return float(match[1]) / _UNITS[unit]


def read_search(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    """Returns `search` for `ipuc.tune`, from each `--search NAME=A,B`. A repeated name adds up."""
    if not given:
        return {}
    from ..driver.tuning.request import KINDS

    search: dict[str, Any] = {}
    for text in given:
        name, equals, listed = (part.strip() for part in text.partition("="))
        if (name := name.replace("-", "_")) not in KINDS:
            raise click.BadParameter(f"cannot search {name!r}, only {', '.join(KINDS)}")
        kind, values = KINDS[name], list[Any](search.get(name) or ())
        for word in (each.strip() for each in listed.split(",")) if equals else ():
            try:
                value = _WORDS[word.lower()] if word.lower() in _WORDS else kind.parse(word)
                if value is not None:
                    kind.check(value)
            except ValueError:
                expected = kind.metavar or "true|false"
                raise click.BadParameter(f"expected {name}={expected}, not {word!r}") from None
            values.append(value)
        search[name] = values or None
    return search
