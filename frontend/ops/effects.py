"""Ops with side effects, which run on the host. Each opens a host scope unless it is in one."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

from ...dialects import host
from ...dialects.types import tensor_type
from ...errors import InvalidInputError
from ...evaluator.functions import register_callback
from ..scopes import outside_compilation_scope_if_needed
from ..trace import Tracer, active_trace
from ..trees import flatten
from ..values import as_dtype, as_tracer
from .dispatch import operation

_PLACEHOLDER = "\0"


class _Placeholder:
    """Marks the place of a tensor in the text of a container."""

    def __repr__(self) -> str:
        return _PLACEHOLDER


def _stream_name(stream: Any) -> str:
    for name in ("stdout", "stderr"):
        if stream in (name, getattr(sys, name), getattr(sys, f"__{name}__")):
            return name
    raise InvalidInputError(f"print: the stream must be sys.stdout or sys.stderr, not {stream!r}")


@operation
def print(*values: Any, end: str = "\n", sep: str = " ", output_stream: Any = "stdout") -> None:
    """Prints `values` each time that the program runs. Python's `print` runs only while tracing."""
    stream = _stream_name(output_stream)
    leaves, tree = flatten(values)
    is_tensor = [hasattr(leaf, "__array__") for leaf in leaves]
    shown = tree.fill(
        _Placeholder() if hole else x for x, hole in zip(leaves, is_tensor, strict=True)
    )
    texts = (sep.join(map(str, shown)) + end).split(_PLACEHOLDER)
    if len(texts) != sum(is_tensor) + 1:
        raise InvalidInputError("print: the text cannot hold a NUL character")
    with outside_compilation_scope_if_needed("print"):
        tensors = [as_tracer(leaf).value for leaf in itertools.compress(leaves, is_tensor)]
        active_trace().add(host.PrintOp.make(tensors, texts=texts, stream=stream))


@operation
def callback(
    function: Callable[..., Any], *args: Any, returns: Any = None
) -> Tracer | tuple[Tracer, ...] | None:
    """Calls `function` on numpy arrays each time that the program runs.

    `returns` has the `shape` and `dtype` of the result, as an array or a traced value does. For
    several results it is a sequence of those, and for none it is None.
    """
    trace, single = active_trace(), hasattr(returns, "dtype")
    try:
        examples: list[Any] = [returns] if single else list(returns or ())
        types = [tensor_type(tuple(like.shape), as_dtype(like.dtype)) for like in examples]
    except (AttributeError, TypeError):
        raise InvalidInputError(
            f"callback: `returns` must have a shape and a dtype, and {returns!r} does not"
        ) from None
    label = getattr(function, "__name__", "callback")
    name = register_callback(label, function)
    with outside_compilation_scope_if_needed(label):
        op = host.PythonOp.make([as_tracer(x).value for x in args], types, function=name)
        results = tuple(map(trace.wrap, trace.add(op).results))
    return results[0] if single else results or None
