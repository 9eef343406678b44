"""Caches: for pure functions, on objects, and for programs that are compiled on demand."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import Any, Generic, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_T = TypeVar("_T")
_Owner = TypeVar("_Owner")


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


def cached_on(owner: _Owner, key: str, compute: Callable[[_Owner], _T]) -> _T:
    """`compute(owner)`, which is kept in the owner itself and so lives exactly as long.

    A table would hash the owner, which is slow for a type, and a weak one would never let go of an
    owner that its cached value refers to.
    """
    try:
        return owner.__dict__[key]
    except KeyError:
        return owner.__dict__.setdefault(key, compute(owner))


class RecentCache(Generic[_T]):
    """Keeps the `size` values that were used last. Threads may share it.

    Unlike `lru_cache`, it keeps nothing of what a value was made from, such as a call's tensors.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[Hashable, _T] = {}
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Returns the value for `key`, which `make` gives if the cache lacks it."""
        if (value := self._values.get(key)) is None:
            value = make()
        with self._lock:
            value = self._values[key] = self._values.pop(key, value)
            if len(self._values) > self._size:
                del self._values[next(iter(self._values))]
        return value

    def of(self, make: Callable[..., _T]) -> Callable[..., _T]:
        """Returns `make` with this cache in front of it. Its arguments are the key."""
        return lambda *key: self.get(key, lambda: make(*key))
