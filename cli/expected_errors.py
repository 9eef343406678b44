"""Checks the `expected-error` comments in IR against the errors that it gives, as MLIR does."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from ..errors import Diagnostic, Error, InvalidInputError

_COMMENT = re.compile(
    r"expected-(?P<kind>error|warning|note|remark)(?P<regex>-re)? *"
    r"(@(?P<place>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)


class _Expected(NamedTuple):
    """An error that the comment on line `written` asks for. Its `line` is None for `@unknown`."""

    written: int
    line: int | None
    text: str
    pattern: re.Pattern[str]

    def accepts(self, found: Diagnostic) -> bool:
        """Whether this is the error `found`. One that has no line is known by its text alone."""
        return found.line in (None, self.line) and self.pattern.search(found.text) is not None


def mismatches(text: str, name: str, error: Error | None) -> Iterator[str]:
    """Yields a complaint if `error` is not expected, and one for each other expected error."""
    missing = list(_expectations(text.split("\n"), name))
    if error is not None:
        found = error.diagnostic or Diagnostic(str(error))
        if (met := next((each for each in missing if each.accepts(found)), None)) is not None:
            missing.remove(met)
        else:
            line = "" if found.line is None else f":{found.line}"
            yield f"{name}{line}: unexpected error: {found.text}"
    for each in missing:
        yield f'{name}:{each.written}: expected error "{each.text}" was not produced'


def _expectations(lines: Sequence[str], name: str) -> Iterator[_Expected]:
    comments = {n: match for n, line in enumerate(lines, 1) if (match := _COMMENT.search(line))}
    for written, comment in comments.items():
        if comment["kind"] != "error":
            raise InvalidInputError(f"{name}:{written}: only expected-error can be checked")
        place, text = comment["place"] or "0", comment["text"]
        if place in ("above", "below"):
            line = next(
                n for n in count(written, 1 if place == "below" else -1) if n not in comments
            )
        else:
            line = None if place == "unknown" else written + int(place)
        # With -re, text and regular expressions in double braces take turns.
        parts = re.split(r"\{\{(.*?\}*)\}\}", text) if comment["regex"] else [text]
        pattern = "".join(f"(?:{x})" if n % 2 else re.escape(x) for n, x in enumerate(parts))
        try:
            yield _Expected(written, line, text, re.compile(pattern))
        except re.error as error:
            raise InvalidInputError(f"{name}:{written}: invalid regex: {error.msg}") from None
