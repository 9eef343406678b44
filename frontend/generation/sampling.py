"""Checks the tokens that a user gives, and chooses the next from a decoder's logits."""

import numbers
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ...errors import ExecutionError, InvalidInputError
from ...target.dtypes import Array


def check_count(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Returns `value` as an int, or raises unless it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InvalidInputError(f"{name} must be an integer of at least {least}, not {value!r}")
    if most is not None and int(value) > most:
        raise InvalidInputError(f"{name} must be at most {most:,}")
    return int(value)


def _is_within(value: Any, highest: float) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) <= highest


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn. With no setting, or at a temperature of 0, the likeliest wins."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1)
        if self.temperature is not None and not _is_within(self.temperature, sys.float_info.max):
            raise InvalidInputError(f"temperature must be 0 or more, not {self.temperature!r}")
        if self.top_p is not None and not (_is_within(self.top_p, 1) and self.top_p):
            raise InvalidInputError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")

    def choose(self, logits: Array, random: np.random.Generator) -> int:
        """Returns a token. The temperature applies first, then `top_k`, and then `top_p`."""
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise ExecutionError(
                f"the decoder gave a logit of {logits[best]}: check_overflow=True finds the cause"
            )
        if self.temperature == 0 or self == Sampling():
            return best
        order = np.argsort(-logits, kind="stable")[: self.top_k]
        with np.errstate(over="ignore"):
            gaps = (logits[order].astype(np.float64) - logits[best]) / (self.temperature or 1)
        totals = np.exp(gaps).cumsum()
        kept = totals[: np.searchsorted(totals, (self.top_p or 1) * totals[-1]) + 1]
        return int(order[np.searchsorted(kept, random.random() * kept[-1], side="right")])


def _items(what: str, given: Any) -> list[Any]:
    is_one_thing = getattr(given, "ndim", 1) == 0 or isinstance(given, str | bytes)
    if is_one_thing or not isinstance(given, Iterable):
        raise InvalidInputError(f"{what} must be a list of token ids, not {given!r}")
    array = cast(Any, given)
    return list(array.tolist() if hasattr(array, "tolist") else array)


def token_list(what: str, given: Any) -> list[int]:
    return [check_count(f"each token of {what}", token, 0) for token in _items(what, given)]


def token_rows(what: str, given: Any, row: str = "") -> tuple[list[list[int]], bool]:
    """Returns one list of tokens or several as a list of rows, and whether there were several."""
    items = _items(what, given)
    is_batch = bool(items) and isinstance(items[0], Iterable)
    return [token_list(row or what, each) for each in (items if is_batch else [items])], is_batch
