"""An op joins the current trace. Outside one, it goes to the eager context."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

from ..trace import Tracer, active_trace, current_trace

Handler: TypeAlias = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
_P = ParamSpec("_P")
_handler: Handler | None = None


def set_eager_handler(handler: Handler) -> None:
    """Has ops outside a trace call `handler(name, function, args, kwargs)`.

    `function(*args, **kwargs)` does the op when it is called under a trace.
    """
    global _handler
    _handler = handler


def operation(function: Callable[_P, Any]) -> Callable[_P, Any]:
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
    return active_trace().apply(op_type, *operands, **properties)
