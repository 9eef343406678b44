"""The registries of the user's Python code: custom operators, and functions for `host.python`."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeGuard
from weakref import WeakValueDictionary

from xdsl.ir import Operation

from ..dialects.attributes import PlainAttr, Text
from ..dialects.dense import Dense
from ..dialects.onnx import OPERATORS, CustomOp
from ..errors import InvalidInputError
from .number_checks import CHECKS

PYTORCH = "org.pytorch"
"""The domain of the ops of PyTorch's that have no translation."""
PYTORCH_BY_CHOICE = "org.pytorch.chosen"
"""The domain of those that are meant to run in PyTorch, as the draws of `torch.compile` are."""


class RegisteredOp(NamedTuple):
    """The implementation of a custom operator, and its optional type inference."""

    function: Callable[..., Any]
    infer: Callable[..., Any] | None


class _CallbackName(str):
    """The name of a callback, which holds the function for as long as any IR holds the name."""

    function: Callable[..., Any]


_OPS: dict[tuple[str, str], RegisteredOp] = {}
_CALLBACKS = WeakValueDictionary[str, _CallbackName]()
_callback_numbers = itertools.count()


def register_op(
    op_type: str,
    function: Callable[..., Any],
    domain: str = "",
    infer: Callable[..., Any] | None = None,
) -> None:
    """Runs the nodes of a custom operator on the host, as `function(*inputs, **attributes)`.

    The inputs are read-only arrays, or None where the node leaves one out. The function returns
    an array, or a tuple with one for each output. `infer` is called likewise with the
    `(shape, dtype)` of each input, and returns that pair for the output, or a list of them. It
    lets the nodes that follow run on the tiles. A later registration replaces an earlier one.
    """
    domain = "" if domain == "ai.onnx" else domain
    if op_type in OPERATORS and domain == OPERATORS[op_type].DOMAIN:
        raise InvalidInputError(f"{op_type} is a standard operator: give yours its own domain")
    _require_callable(function, f"the function for {op_type}")
    if infer is not None:
        _require_callable(infer, f"infer for {op_type}")
    _OPS[domain, op_type] = RegisteredOp(function, infer)


def lookup_op(op: Operation) -> RegisteredOp | None:
    """Returns what is registered for `op`, or None if it is no custom op or has no registration."""
    if is_pytorch_op(op):
        return RegisteredOp(partial(_run_in_pytorch, op.op_type.data), None)
    return _OPS.get((op.domain.data, op.op_type.data)) if isinstance(op, CustomOp) else None


def is_pytorch_op(op: Operation) -> TypeGuard[CustomOp]:
    """Returns whether `op` stands for an op of PyTorch's, which PyTorch itself is to run."""
    return isinstance(op, CustomOp) and op.domain.data in (PYTORCH, PYTORCH_BY_CHOICE)


def _run_in_pytorch(name: str, *operands: Any, arguments: str) -> Any:
    from .pytorch import run_op  # PyTorch is an extra

    return run_op(name, *operands, arguments=arguments)


def attributes_of(op: CustomOp) -> dict[str, Any]:
    """Returns the attributes of a custom op, as keyword arguments for its registered function."""

    def unwrap(attribute: Any) -> Any:
        if isinstance(attribute, Dense):
            return attribute.array
        is_plain = issubclass(attribute.__class__, PlainAttr)
        return attribute.data if is_plain else attribute

    return {name: unwrap(value) for name, value in op.attrs.data.items()} if op.attrs else {}


def register_callback(label: str, function: Callable[..., Any]) -> Text:
    """Returns a new name for `function`, such as "label#7", for a `host.python` op to call it by.

    The registration ends when the last op with this attribute is freed, and so with its program.
    """
    _require_callable(function, f"the callback {label!r}")
    name = _CallbackName(f"{label}#{next(_callback_numbers)}")
    name.function = function
    _CALLBACKS[str(name)] = name
    return Text(name)


def lookup_function(name: str) -> Callable[..., Any] | None:
    callback = _CALLBACKS.get(name)
    return CHECKS.get(name) if callback is None else callback.function


def _require_callable(function: object, what: str) -> None:
    if not callable(function):
        raise InvalidInputError(f"{what} must be callable, not {type(function).__name__}")
