"""Reads Einsum's equation, for shape inference and for the lowering."""

import re
from collections.abc import Sequence

from ..base import require

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def _labels(term: str, ellipsis_rank: int) -> list[str]:
    before, dots, after = term.partition("...")
    return [*before, *map(str, reversed(range(ellipsis_rank if dots else 0))), *after]


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Returns the labels of the axes of each operand, and those of the result.

    The axes of an ellipsis are numbered from its end, so that they line up as in a broadcast.
    """
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(all(map(_TERM.fullmatch, [*terms, right])), f"{equation!r} is no einsum equation")
    require(len(terms) == len(ranks), f"{equation!r} does not have {len(ranks)} operands")
    ellipsis_ranks = [
        rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)
    ]
    inputs = list(map(_labels, terms, ellipsis_ranks))
    require(list(map(len, inputs)) == list(ranks), f"{equation!r} does not suit the ranks {ranks}")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    output = _labels(right, max(ellipsis_ranks))
    known = {label for labels in inputs for label in labels}
    require(len(known & {*output}) == len(output), f"{right!r} repeats a label or has a new one")
    return inputs, output
