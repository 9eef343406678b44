"""Whether a real chip would hold a program, given its variables and its estimated code."""

from typing import Literal, TypeAlias

from ..target.dtypes import Array
from .memory import MemoryUsage

Verdict: TypeAlias = Literal["fits", "tight", "overflows"]
VERDICTS: tuple[Verdict, ...] = ("fits", "tight", "overflows")
"""From the best to the worst."""
MARGIN = 0.25
"""The share of a tile's variables that is added for what ipuc does not model: memory banks, the
interleaved region, and copies around exchanges and transfers."""
STACK_BYTES = 4096
"""The stacks of a tile's supervisor and workers."""


def cautious_tile_bytes(usage: MemoryUsage, code_bytes: Array) -> Array:
    """Returns what each tile of a real chip may need: variables, margin, code and stacks."""
    variables = usage.tile_bytes - usage.target.reserved_bytes
    return (variables * (1 + MARGIN)).astype(int) + code_bytes + STACK_BYTES


def verdict_of(tile_bytes: Array, cautious_bytes: Array, capacity: int) -> Verdict:
    """Returns the verdict on tiles that each have `capacity` bytes."""
    if tile_bytes.max() > capacity:
        return "overflows"
    return "tight" if cautious_bytes.max() > capacity else "fits"
