"""Splits an eager op's arguments into run-time operands and values fixed at compile time."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, cast

import numpy as np

from ...dialects.types import Spec
from ...target.dtypes import ELEMENTS, Array, DType, finite_range, kind
from .tensor import Tensor

Operand = Tensor | Array

# In these ops a Python scalar takes the type of the other operand. It can then be passed as an
# array, so that a new value needs no new compilation.
_ARITHMETIC = {
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "maximum",
    "minimum",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "equal",
    "not_equal",
}


@dataclass(frozen=True)
class _OperandSlot:
    """Marks the place of the operand with this number among an op's arguments."""

    number: int


@dataclass(frozen=True)
class Invocation:
    """An op with its operands' types and its other arguments. Equal ones share a `TracedOp`."""

    name: str
    specs: tuple[Spec, ...]
    key: Hashable
    """The other arguments, or None if one is a function or another object that may change."""
    function: Callable[..., Any] = field(compare=False)
    arguments: Any = field(compare=False)

    def apply(self, *operands: Any) -> Any:
        """Calls the op's function, with `operands` put back in their places."""
        args, kwargs = map_leaves(
            lambda leaf: operands[leaf.number] if isinstance(leaf, _OperandSlot) else leaf,
            self.arguments,
        )
        return self.function(*args, **kwargs)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Returns nested dicts, lists and tuples with `function` applied to each leaf."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in cast(dict[Any, Any], tree).items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in cast(Sequence[Any], tree)]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree)


def split_arguments(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Invocation, list[Operand]]:
    """Returns an op's `Invocation`, and the tensors and arrays that are its operands."""
    operands: list[Operand] = []
    arithmetic = name in _ARITHMETIC
    dtypes = [arg.dtype for arg in args if isinstance(arg, Tensor)] if arithmetic else []

    def split(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            operands.append(leaf)
        elif isinstance(leaf, np.ndarray):
            array = np.array(cast(Any, leaf))
            # Outside arithmetic, integers may be a shape or axes, which tracing must see.
            if array.dtype not in ELEMENTS or not (arithmetic or kind(array.dtype) == "f"):
                return array
            operands.append(array)
        else:
            return leaf
        return _OperandSlot(len(operands) - 1)

    if len(dtypes) == 1:
        args = [_scalar_as_array(arg, dtypes[0]) for arg in args]
    arguments = map_leaves(split, (args, dict(kwargs)))
    specs = tuple(Spec(operand.shape, operand.dtype) for operand in operands)
    try:
        key = _cache_key(arguments)
    except TypeError:
        key = None
    return Invocation(name, specs, key, function, arguments), operands


def _scalar_as_array(value: Any, dtype: DType) -> Any:
    """Returns a scalar as an array of `dtype` if that can hold it, and otherwise `value` itself."""
    number = value.item() if issubclass(value.__class__, np.generic) else value
    if type(number) not in {"f": (int, float), "i": (int,), "u": (int,)}.get(kind(dtype), ()):
        return value
    lowest, highest = finite_range(dtype)
    return np.array(number, dtype) if lowest <= number <= highest else value


def _cache_key(value: Any) -> Hashable:
    """Returns a hashable key that is equal only for arguments that trace alike.

    Raises TypeError where there is none: a function, for one, may read variables that have changed.
    """
    match value:
        case dict():
            return dict, _cache_key(list(cast(dict[Any, Any], value).items()))
        case list() | tuple():
            return isinstance(value, list), *map(_cache_key, cast(Sequence[Any], value))
        case slice():
            bounds = cast(Any, value)
            return slice, _cache_key((bounds.start, bounds.stop, bounds.step))
        case np.ndarray() | np.generic():
            array = np.asarray(cast(Any, value))
            return array.dtype, array.shape, array.tobytes()
        case _OperandSlot() | type() | EllipsisType():
            return value
        case None | int() | float() | str() | range() | np.dtype():
            return repr(cast(object, value))  # unlike ==, it tells 1 from 1.0 and 0.0 from -0.0
        case _:
            raise TypeError("it may change between calls")
