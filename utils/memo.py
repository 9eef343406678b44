"""A cache for the pure functions that a model's repeated layers call with equal arguments."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def memoised(function: _Function) -> _Function:
    """Caches a function of positional arguments, except for those that cannot be hashed.

    A user's codelet may hold a list, for one.
    """
    cached = lru_cache(maxsize=4096)(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return cached(*arguments)
        except TypeError:  # If it is the function's own, it is raised again.
            pass
        return function(*arguments)

    return cast(_Function, call)
