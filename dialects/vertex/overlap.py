"""Finds two pieces of an exchange that land on one element, whatever their sizes."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import TypeAlias

from ...utils.memo import memoised

Box: TypeAlias = tuple[range, ...]
"""The ascending positions that a piece fills along each axis."""


@memoised
def overlapping_pair(boxes: Sequence[Box]) -> tuple[int, int] | None:
    """Returns the numbers of two boxes that share an element, or None if no two do.

    Boxes that lie side by side or interleave are told apart first, so a concat of many pieces is
    not compared pair by pair.
    """
    waiting = [[number for number, box in enumerate(boxes) if all(box)]]
    while waiting:
        if len(group := waiting.pop()) < 2:
            continue
        axes = zip(*(boxes[number] for number in group), strict=True)
        partitions = (split(axis) for axis in axes for split in (_by_span, _by_residue))
        if parts := next((parts for parts in partitions if len(parts) > 1), None):
            waiting += ([group[index] for index in sorted(part)] for part in parts)
            continue
        for first, second in combinations(group, 2):
            if all(map(_meet, boxes[first], boxes[second])):
                return first, second
    return None


def _by_span(ranges: Sequence[range]) -> list[list[int]]:
    """Groups the ranges' indices so that each group ends before the next one starts."""
    parts: list[list[int]] = []
    end = -math.inf
    for index in sorted(range(len(ranges)), key=lambda index: ranges[index].start):
        if ranges[index].start > end:
            parts.append([])
        parts[-1].append(index)
        end = max(end, ranges[index][-1])
    return parts


def _by_residue(ranges: Sequence[range]) -> list[list[int]]:
    """Groups the ranges' indices by their remainders modulo a number that divides every step."""
    modulus = math.gcd(*(positions.step for positions in ranges if len(positions) > 1)) or 1
    parts: dict[int, list[int]] = {}
    for index, positions in enumerate(ranges):
        parts.setdefault(positions.start % modulus, []).append(index)
    return list(parts.values())


def _meet(a: range, b: range) -> bool:
    """Whether two ranges share a position, by the Chinese remainder theorem."""
    divisor = math.gcd(a.step, b.step)
    distance, remainder = divmod(b.start - a.start, divisor)
    if remainder:
        return False
    common = a.start + a.step * distance * pow(a.step // divisor, -1, b.step // divisor)
    low = max(a.start, b.start)
    return low + (common - low) % math.lcm(a.step, b.step) <= min(a[-1], b[-1])
