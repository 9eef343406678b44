"""The stream from which random ops take their seeds."""

import operator
import random
from typing import Any

import numpy as np

from ...errors import InvalidInputError

_LARGEST_SEED = 2**31 - 1


def seed_stream(seed: Any) -> random.Random:
    """The stream of an integer or of a sequence of them. That of None differs on each call."""
    if seed is None:
        return random.Random()
    try:
        parts = [operator.index(part) for part in np.asarray(seed, object).flat]
    except (TypeError, ValueError):
        parts = []
    if not parts:
        raise InvalidInputError(f"a seed must be an integer or a sequence of them, not {seed!r}")
    # Text, since `random` takes no sequences, and would give -1 the stream of 1.
    return random.Random(repr(parts))


def draw_seed(stream: random.Random) -> int:
    return stream.randint(0, _LARGEST_SEED)
