"""Sends each op to the current trace or, outside a trace, to eager execution."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

from ..trace import Tracer, active_trace, current_trace

Handler: TypeAlias = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
_P = ParamSpec("_P")
_handler: Handler | None = None


def set_eager_handler(handler: Handler) -> None:
    """Sets the function that runs ops outside a trace, as `handler(name, function, args, kwargs)`.

    `function(*args, **kwargs)` records the op when it is called under a trace.
    """
    global _handler
    _handler = handler


def operation(function: Callable[_P, Any]) -> Callable[_P, Any]:
    """Decorates a function that traces an op, so that it runs eagerly outside a trace."""

    @functools.wraps(function)
    def dispatch(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        if current_trace() is not None:
            return function(*args, **kwargs)
        for argument in args:
            if isinstance(argument, Tracer):
                argument.check_alive()
        assert _handler is not None
        return _handler(function.__name__, function, args, kwargs)

    return dispatch


def named_operation(name: str, doc: str, function: Callable[_P, Any]) -> Callable[_P, Any]:
    """Returns `operation(function)` with this name and docstring, for an op made from a table."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operation(function)


def apply(op_type: str, *operands: Tracer, **properties: Any) -> Tracer:
    """Appends the ONNX op `op_type` to the current trace, and returns its result."""
    return active_trace().apply(op_type, *operands, **properties)
