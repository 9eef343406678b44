"""Groups what is said of many nodes by their op and its cause, so that a message stays short."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_MAX_NAMED = 3
_DETAILS = re.compile(
    r"""(?:(?<=node )|(?<=input )|(?<=output )|(?<=tensor )|(?<=weight ))(?:'.*?'|".*?")"""
    r"|(?:(?:\d+|\?)x)+(?=[a-z!])"
    r"|[\[(][-\d?, ]*[\])]"
    r"|\b\d+(?:,\d{3})*\b"
)
"""What two causes may differ in and still be one: the names of nodes and tensors, and sizes."""


class Finding(NamedTuple):
    """A cause that concerns one node, or one tensor at the edge of a model."""

    name: str
    op: str
    """The node's op, or "" for a tensor."""
    cause: str
    noun: str = "node"


def _subject(group: Sequence[Finding]) -> str:
    first, names = group[0], [repr(finding.name) for finding in group if finding.name]
    op = first.op if first.op.isprintable() else repr(first.op)
    if not names:
        return op
    op = op and f" ({op})"
    if len(names) == 1:
        return f"{first.noun} {names[0]}{op}"
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"{len(names)} {first.noun}s{op}, {', '.join(names[:_MAX_NAMED])}{more}"


def grouped_lines(
    findings: Iterable[Finding], alone: Callable[[Finding], str] | None = None
) -> list[str]:
    """Returns a line for each op and cause, with a count and a few names.

    `alone` gives the words for a node that is the only one of its group.
    """
    groups: dict[tuple[str, ...], dict[str, Finding]] = {}
    for finding in findings:
        key = finding.noun, finding.op, _DETAILS.sub("", finding.cause)
        groups.setdefault(key, {}).setdefault(finding.name, finding)
    lines: list[str] = []
    for group in (list(by_name.values()) for by_name in groups.values()):
        first = group[0]
        subject = alone(first) if alone and len(group) == 1 else _subject(group)
        differ = any(finding.cause != first.cause for finding in group)
        cause = first.cause + (" (the rest are alike)" if differ else "")
        lines.append(f"{subject}: {cause}" if cause else subject)
    return lines
