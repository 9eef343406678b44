"""The stream from which random ops take their seeds."""

import random
from typing import Any

import numpy as np

from ...errors import InvalidInputError
from ..values import read_integers

_MAX_SEED = 2**31 - 1
_MAX_PARTS = 1024


def seed_stream(seed: Any) -> random.Random:
    """Returns a generator of op seeds, started from integers or, for None, unpredictably."""
    if seed is None:
        return random.Random()
    try:
        items = seed if isinstance(seed, range) else np.asarray(seed, object).flat
        parts = list(read_integers("a seed", items, _MAX_PARTS))
    except InvalidInputError:
        raise
    except (TypeError, ValueError):
        parts = []
    if not parts:
        raise InvalidInputError(f"a seed must be an integer or a sequence of them, not {seed!r}")
    # Text, since `random` takes no sequences, and would give -1 the stream of 1.
    return random.Random(repr(parts))


def draw_seed(stream: random.Random) -> int:
    return stream.randint(0, _MAX_SEED)
