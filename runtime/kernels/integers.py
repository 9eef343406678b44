"""Finds the tensors that hold small integers, whatever their type, as quantised operands do."""

import math
from collections.abc import Mapping, Sequence

from ...analysis.bounds import UNKNOWN, Bounds, applied, converted
from ...codelets.expression import CAST
from ...codelets.functions import FUNCTIONS
from ...dialects.blobs import Statistics
from ...target.dtypes import Array, compute_dtype
from .steps import Apply, Derived, Expression, Scalar
from .tensors import Buffer, Tensor

_DEPTH = 12
"""How many functions back the search goes."""
_SMALL = 1 << 13
"""The most floats that are searched for a fraction."""

_Writers = Mapping[Buffer, Sequence[Expression]]


def integer_bound(value: Expression, writers: _Writers) -> float:
    """Returns a bound on the size of `value` if it is sure to be an integer, or else infinity.

    `writers` has what the steps so far store in each buffer.
    """
    bounds = _bounds(value, writers, _DEPTH)
    return float(bounds.magnitude) if bounds.is_whole and not bounds.may_be_nan else math.inf


def _of_array(array: Array) -> Bounds:
    is_large = array.dtype.kind == "f" and array.size > _SMALL
    return UNKNOWN if is_large else Bounds.of_constant(Statistics.of(array))


def _bounds(value: Expression, writers: _Writers, depth: int) -> Bounds:
    if isinstance(value, Scalar):
        return _of_array(value.value)
    if isinstance(value, Tensor):
        buffer = value.buffer
        if buffer.dtype.itemsize == 1:
            return Bounds.of_type(buffer.dtype)
        if buffer.data is not None:
            return _of_array(buffer.data)
        stored = [buffer.recipe.value] if isinstance(buffer, Derived) else writers.get(buffer, ())
        return Bounds.hull([_bounds(x, writers, depth) for x in stored] or [UNKNOWN])
    if not (isinstance(value, Apply) and depth and value.function in (CAST, "add", "sub")):
        return UNKNOWN
    if value.dtype.itemsize == 1:
        return Bounds.of_type(value.dtype)
    operands = [_bounds(x, writers, depth - 1) for x in value.arguments]
    if not all(x.is_whole for x in operands):
        return UNKNOWN
    if value.function == CAST:
        return converted(operands[0], value.dtype)
    return applied(FUNCTIONS[value.function], operands, compute_dtype(value.dtype))
