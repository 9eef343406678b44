"""An op's arguments, split into operands and the rest, which its kernel is compiled for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from ...dialects.types import Spec
from ...target.dtypes import ELEMENTS, Array, DType, finite_range, kind
from .tensor import Tensor

Operand = Tensor | Array

# In these, a Python scalar takes the type of the tensor beside it, and so can be an operand.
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
class _Slot:
    number: int


@dataclass(frozen=True)
class Call:
    """Calls that are equal can share a kernel."""

    name: str
    specs: tuple[Spec, ...]
    key: Hashable
    function: Callable[..., Any] = field(compare=False)
    arguments: Any = field(compare=False)

    def apply(self, *operands: Any) -> Any:
        args, kwargs = map_leaves(
            lambda leaf: operands[leaf.number] if isinstance(leaf, _Slot) else leaf, self.arguments
        )
        return self.function(*args, **kwargs)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, item) for key, item in cast(dict[Any, Any], tree).items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in cast(Sequence[Any], tree)]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree)


def split_call(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Call, list[Operand]]:
    operands: list[Operand] = []
    arithmetic = name in _ARITHMETIC
    dtypes = [arg.dtype for arg in args if isinstance(arg, Tensor)] if arithmetic else []

    def split(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            operands.append(leaf)
        elif isinstance(leaf, np.ndarray):
            array = np.array(cast(Any, leaf))
            # Elsewhere, integers may be a shape or axes.
            if array.dtype not in ELEMENTS or not (arithmetic or kind(array.dtype) == "f"):
                return array
            operands.append(array)
        else:
            return leaf
        return _Slot(len(operands) - 1)

    if len(dtypes) == 1:
        args = [_typed(arg, dtypes[0]) for arg in args]
    arguments = map_leaves(split, (args, dict(kwargs)))
    specs = tuple(Spec(operand.shape, operand.dtype) for operand in operands)
    return Call(name, specs, _key(arguments), function, arguments), operands


def _typed(value: Any, dtype: DType) -> Any:
    """A scalar as an array of `dtype`, if that type can hold it."""
    number = value.item() if issubclass(value.__class__, np.generic) else value
    if type(number) not in {"f": (int, float), "i": (int,), "u": (int,)}.get(kind(dtype), ()):
        return value
    lowest, highest = finite_range(dtype)
    return np.array(number, dtype) if lowest <= number <= highest else value


def _key(value: Any) -> Hashable:
    match value:
        case dict():
            return dict, _key(list(cast(dict[Any, Any], value).items()))
        case list() | tuple():
            return isinstance(value, list), *map(_key, cast(Sequence[Any], value))
        case slice():
            bounds = cast(Any, value)
            return slice, _key((bounds.start, bounds.stop, bounds.step))
        case np.ndarray() | np.generic():
            array = np.asarray(cast(Any, value))
            return array.dtype, array.shape, array.tobytes()
        case _Slot() | type():
            return value
        case None | int() | float() | str() | range() | np.dtype():
            return repr(cast(object, value))  # unlike ==, it tells 1 from 1.0 and 0.0 from -0.0
        case _:
            # A loop's body, say, may read variables that have changed: it equals no other.
            return value if value is Ellipsis else object()
