"""The largest counts that PopART's arguments and options may give, and their check."""

import operator
from typing import Any

from .errors import popart_exception

MAX_BATCHES = 2**24
"""The most batches in a step, and the most micro-batches in a batch."""
MAX_DEVICE_IPUS = 2**18


def checked_count(what: str, value: Any, most: int) -> int:
    """Returns `value` as an int, after checking that it is a whole number from 1 to `most`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise popart_exception(f"{what} must be a whole number, not {value!r:.40}") from None
    if count < 1:
        raise popart_exception(f"{what} must be at least 1, not {count}")
    if count > most:
        raise popart_exception(f"{what} must be at most {most:,}")
    return count
