"""The host ops that print, or that call the user's Python."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from xdsl.ir import Attribute, Block, Operation

from ..dialects import host, onnx
from ..dialects.onnx.types import dtype_of
from ..target.dtypes import ELEMENTS, Array, kind, widen
from .functions import attributes_of, lookup_function, lookup_op
from .prepared import HostKernel, PreparedBlock, Scope, prepares
from .values import as_tensor, coerce, convert, map_arrays, read_only

_EDGE_ITEMS = 3


def format_value(value: Any) -> str:
    """Returns `value` as TensorFlow prints it: `4` for 4.0, `[1 2.5]`, and long axes elided."""
    if not isinstance(value, np.ndarray):
        return str(map_arrays(format_value, value))
    array = widen(cast(Array, value))
    if array.ndim == 0 and kind(array.dtype) == "s":
        return str(array.item())
    return _format_array(array, 1)


def _format_array(array: Array, depth: int) -> str:
    if array.ndim == 0:
        if kind(array.dtype) == "s":
            return f'"{array.item()}"'
        return str(int(array) if kind(array.dtype) == "b" else array[()]).removesuffix(".0")
    count = len(array)
    long = count > 2 * _EDGE_ITEMS
    shown = [*range(_EDGE_ITEMS), None, *range(-_EDGE_ITEMS, 0)] if long else range(count)
    items = ("..." if i is None else _format_array(array[i, ...], depth + 1) for i in shown)
    separator = " " if array.ndim == 1 else "\n" * (array.ndim - 1) + " " * depth
    return f"[{separator.join(items)}]"


@prepares(host.PrintOp)
def _print(op: host.PrintOp) -> HostKernel:
    def run(operands: Sequence[Any], _: Scope) -> list[Any]:
        first, *texts = op.texts.data
        rest = (format_value(value) + text for value, text in zip(operands, texts, strict=True))
        print(first + "".join(rest), end="", file=getattr(sys, op.stream.data), flush=True)
        return []

    return run


@prepares(host.PythonOp)
def _python(op: host.PythonOp) -> HostKernel:
    def run(operands: Sequence[Any], _: Scope) -> list[Any]:
        if (function := lookup_function(op.function.data)) is None:
            raise LookupError(f"no Python function is registered as {op.function.data!r}")
        return _checked_results(op, function(*map_arrays(read_only, list(operands))))

    return run


@prepares(onnx.CustomOp)
def _custom(op: onnx.CustomOp) -> HostKernel:
    attributes = attributes_of(op)
    names = op.graphs.data if op.graphs else ()
    graphs = {n: _as_function(body.block) for n, body in zip(names, op.bodies, strict=True)}

    def run(operands: Sequence[Any], scope: Scope) -> list[Any]:
        if (entry := lookup_op(op)) is None:
            raise LookupError("no function is registered for it: see ipuc.register_op")
        inputs: list[Any] = map_arrays(read_only, list(operands))
        for position in op.absent.data if op.absent else ():
            inputs.insert(position, None)
        bound = {name: bind(scope) for name, bind in graphs.items()}
        return _checked_results(op, entry.function(*inputs, **attributes, **bound))

    return run


def _as_function(block: Block) -> Callable[[Scope], Callable[..., list[Any]]]:
    """Prepares a subgraph of a custom op, and returns a function that binds it to a scope.

    The bound subgraph is a function from its inputs to the list of its outputs.
    """
    prepared = PreparedBlock(block)

    def bind(scope: Scope) -> Callable[..., list[Any]]:
        def call(*inputs: Any) -> list[Any]:
            arguments = [_checked_copy(v, t) for v, t in zip(inputs, block.arg_types, strict=True)]
            return map_arrays(read_only, prepared.run(arguments, scope))

        return call

    return bind


def _checked_results(op: Operation, returned: Any) -> list[Any]:
    """Returns what the user's function returned as one checked value for each result of `op`."""
    types = op.result_types
    if not types:
        return []
    several = isinstance(returned, tuple) or (len(types) > 1 and isinstance(returned, list))
    values: list[Any] = [*cast(Any, returned)] if several else [returned]
    if len(values) != len(types):
        raise ValueError(f"the function returned {len(values)} values, not {len(types)}")
    return [_checked_copy(value, type) for value, type in zip(values, types, strict=True)]


def _checked_copy(value: Any, type: Attribute) -> Any:
    """Returns a copy of `value` as `type`, or raises ValueError if it cannot be converted.

    It is a copy because the user's function may keep what it returned and write to it later.
    """
    if isinstance(type, onnx.OptionalType):
        return None if value is None else _checked_copy(value, type.element)
    if value is None:
        raise ValueError("the function returned None, where a value is needed")
    if isinstance(type, onnx.SequenceType):
        return [_checked_copy(item, type.element) for item in value]
    if (dtype := dtype_of(type)) is None and isinstance(value, list | dict):
        return map_arrays(np.array, value)
    array = as_tensor(value)
    if array.dtype not in ELEMENTS or (converted := convert(array, dtype or array.dtype)) is None:
        raise ValueError(f"the function returned {array.dtype} values, which make no {type}")
    return np.array(coerce(converted, type))
