"""Patterns for the names of weights, nodes and modules, in which `*` matches any text."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches

from ..errors import InvalidInputError


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """Returns the names that `pattern` matches, in their order.

    Only `*` is special, so "w[0]" matches itself, and "*.lora_*" matches "q.lora_a". A
    pattern that is itself one of the names matches no other.
    """
    if pattern in names:
        return [pattern]
    return list(filter(_matcher(pattern), names)) if "*" in pattern else []


def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", pattern))).match


def select(patterns: Iterable[str], names: Collection[str], option: str, what: str) -> set[str]:
    """Returns the names that any of `patterns` matches, and raises for one that matches nothing.

    The error starts with the name of the `option`, and says `what` the names are, such as "weight".
    """
    selected: set[str] = set()
    for pattern in patterns:
        if not (found := matching(pattern, names)):
            close = get_close_matches(pattern, sorted(names), n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise InvalidInputError(f"{option}: the model has no {what} {pattern!r}{hint}")
        selected.update(found)
    return selected
