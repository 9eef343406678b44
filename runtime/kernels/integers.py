"""Finds the tensors that hold small integers, whatever their type, as quantised operands do."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...codelets.expression import CAST
from ...target.dtypes import Array, DType, finite_range
from .steps import Apply, Derived, Expression, Scalar
from .tensors import Buffer, Tensor

_DEPTH = 12
"""How many functions back the search goes."""
_SMALL = 1 << 13
"""The most floats that are searched for a fraction."""
_EXACT = 2048
"""Up to here float16 holds every integer, so no cast changes one but to a byte."""


def _type_bound(dtype: DType) -> float:
    return max(map(abs, finite_range(dtype))) if dtype.itemsize == 1 else math.inf


def _array_bound(array: Array) -> float:
    if array.dtype.kind == "f" and (array.size > _SMALL or (array != np.rint(array)).any()):
        return math.inf
    return max(float(array.max()), -float(array.min()))


def integer_bound(
    value: Expression, writers: Mapping[Buffer, Sequence[Expression]], depth: int = _DEPTH
) -> float:
    """Returns a bound on the size of `value` if it is sure to be an integer, or else infinity.

    `writers` has what the steps so far store in each buffer.
    """
    if isinstance(value, Scalar):
        return _array_bound(value.value)
    if isinstance(value, Tensor):
        buffer = value.buffer
        if buffer.dtype.itemsize == 1:
            return _type_bound(buffer.dtype)
        if buffer.data is not None:
            return _array_bound(buffer.data)
        stored = [buffer.recipe.value] if isinstance(buffer, Derived) else writers.get(buffer, ())
        return max((integer_bound(x, writers, depth) for x in stored), default=math.inf)
    if not (isinstance(value, Apply) and depth and value.function in (CAST, "add", "sub")):
        return math.inf
    if value.dtype.itemsize == 1:
        return _type_bound(value.dtype)
    total = sum(integer_bound(x, writers, depth - 1) for x in value.arguments)
    return total if total <= _EXACT and value.dtype.kind != "u" else math.inf
