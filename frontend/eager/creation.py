"""Makes eager tensors from values and from other tensors. The device policy does not apply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...errors import InvalidInputError
from ...target.dtypes import ELEMENTS, FLOAT32, INT32, Array, kind
from ..values import as_array, check_size, read_integers
from .current import context
from .devices import HOST
from .placement import place, unsupported_dtype
from .tensor import Tensor


def constant(
    value: Any, dtype: DTypeLike | None = None, shape: Sequence[int] | None = None
) -> Tensor:
    """Returns `value` as a tensor on the scope's device, or on CPU:0 outside any scope.

    With a `shape`, a scalar is repeated to fill it, and an array is reshaped to it.
    """
    source = value.storage() if isinstance(value, Tensor) else value
    try:
        array = _to_array(source, dtype)
        if shape is not None:
            shape = read_integers("its shape", shape if np.iterable(shape) else [shape])
            check_size("its shape", shape)
            array = array.reshape(shape) if array.ndim else np.full(shape, array, array.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInputError(f"constant: {error}") from None
    active = context()
    asked = active.device_spec if active.device_name else HOST
    return Tensor.holding(array, place(active, asked, "constant", unsupported_dtype([array.dtype])))


def identity(x: Any) -> Tensor:
    """Returns a copy of `x` on the device where an op would run."""
    tensor, active = x if isinstance(x, Tensor) else constant(x), context()
    return tensor.copied_to(
        place(active, active.device_spec, "identity", unsupported_dtype([tensor.dtype]))
    )


def _to_array(value: Any, dtype: DTypeLike | None) -> Array:
    """Returns a copy of `value`. Python's floats become float32, and its ints int32 if they fit."""
    if isinstance(value, range):
        check_size("a range", [len(value)])
    array = np.array(value)
    if array.dtype not in ELEMENTS or kind(array.dtype) == "s":
        raise TypeError(f"expected numbers of a known type, not {value!r:.60}")
    if dtype is not None:
        if np.dtype(dtype) not in ELEMENTS:
            raise TypeError(f"a tensor cannot have the type {np.dtype(dtype)}")
        # An array is cast as a tensor would be, but Python's numbers must fit.
        is_cast = hasattr(value, "dtype") or kind(np.dtype(dtype)) in "cs"
        return np.array(value, dtype) if is_cast else as_array(array, np.dtype(dtype))
    if hasattr(value, "dtype"):
        return array
    if array.dtype == np.float64:
        return as_array(array, FLOAT32)
    fits = kind(array.dtype) == "i" and np.array_equal(array, array.astype(INT32))
    return array.astype(INT32) if fits else array
