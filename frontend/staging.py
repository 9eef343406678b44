"""Lets the functions that trace for ipuc take part in a trace of JAX's, once that is loaded."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Stager(Protocol):
    """Another library's tracing."""

    def is_tracer(self, value: Any) -> bool: ...

    def claims(self, arguments: Any) -> bool:
        """Whether a call with these arguments is part of one of its traces."""
        ...

    def bind(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Adds a call to its trace, and returns what stands for the results."""
        ...

    def fori_loop(
        self, lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any
    ) -> Any: ...


STAGERS: list[Stager] = []


def stager_for(*arguments: Any) -> Stager | None:
    return next((stager for stager in STAGERS if stager.claims(arguments)), None)


def is_foreign_tracer(value: Any) -> bool:
    return any(stager.is_tracer(value) for stager in STAGERS)


def staged(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes each call of `function` one primitive of any other library's trace that it is in."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        stager = stager_for(args, kwargs)
        return stager.bind(function, args, kwargs) if stager else function(*args, **kwargs)

    return call
