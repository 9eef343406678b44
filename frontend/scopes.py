"""Context managers that place the ops of a traced function or a module on an IPU or on the host."""

import re
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..errors import InvalidInputError
from ..utils.device_scope import on_device
from .staging import stager_for
from .trace import current_trace


def _require_own_trace(scope: str, remedy: str) -> None:
    if stager_for():
        raise InvalidInputError(f"{scope} cannot place the ops that JAX traces: {remedy}")


@contextmanager
def ipu_scope(device: str) -> Generator[None]:
    """Places ops on the IPU of this name, such as "/device:IPU:0"."""
    if not (match := re.fullmatch(r"/?(?:device:)?IPU:(\d+)", str(device), re.IGNORECASE)):
        raise InvalidInputError(f"ipu_scope takes a name like '/device:IPU:0', not {device!r}")
    _require_own_trace("ipu_scope", "name its scopes in `cut`")
    with on_device(int(match[1])):
        yield


@contextmanager
def outside_compilation_scope(name: str = "outside") -> Generator[None]:
    """Places ops on the host, as one region that errors and reports call `name`."""
    _require_own_trace("outside_compilation_scope", "use jax.pure_callback")
    if (trace := current_trace()) is None:
        raise InvalidInputError(
            "outside_compilation_scope is only allowed in XLA context, "
            "which here is a function that ipuc.jit traces"
        )
    if trace.host_scope is not None:
        raise InvalidInputError(
            f"Illegal nesting of outside_compilation_scope: {trace.host_scope.label!r} is open"
        )
    with trace.on_host(name):
        yield


def outside_compilation_scope_if_needed(name: str = "outside") -> AbstractContextManager[None]:
    """Returns an `outside_compilation_scope`, or a no-op outside a trace or inside such a scope."""
    trace = current_trace()
    needed = trace is not None and trace.host_scope is None
    return outside_compilation_scope(name) if needed else nullcontext()
