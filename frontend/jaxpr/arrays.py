"""Converts between JAX's values and the tensors that a program holds for them."""

# pyright: basic, reportMissingImports=false

from typing import Any

import jax
import numpy as np

from ...dialects.types import Spec
from ...errors import UnsupportedError
from ...target.dtypes import ELEMENTS, Array, on_tiles

KEY = np.dtype(np.uint64)
"""The type that holds both words of a random key, so that an array of keys keeps its shape."""
_THREEFRY = "threefry2x32"


def is_key(dtype: Any) -> bool:
    return jax.numpy.issubdtype(dtype, jax.dtypes.prng_key)


def spec_of(aval: Any) -> Spec:
    """Returns the type of the tensor for one of JAX's abstract values."""
    if (dtype := getattr(aval, "dtype", None)) is not None:
        if is_key(dtype) and str(dtype) == "key<fry>":
            return Spec(tuple(aval.shape), KEY)
        if dtype == jax.dtypes.float0:
            return Spec(tuple(aval.shape), np.dtype(bool))
        if not is_key(dtype) and dtype in ELEMENTS and on_tiles(dtype):
            return Spec(tuple(aval.shape), np.dtype(dtype))
    raise UnsupportedError(f"the tiles hold no {dtype or aval}")


def to_array(value: Any, aval: Any) -> Array:
    dtype = spec_of(aval).dtype
    if isinstance(value, jax.ShapeDtypeStruct) or aval.dtype == jax.dtypes.float0:
        return np.broadcast_to(np.zeros((), dtype), value.shape)
    if not is_key(aval.dtype):
        return np.asarray(value, dtype)
    words = np.asarray(jax.random.key_data(value), KEY)
    return np.asarray(words[..., 0] << KEY.type(32) | words[..., 1])


def to_jax(array: Array, aval: Any) -> Any:
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(array.shape, aval.dtype)
    if is_key(aval.dtype):
        words = np.stack([array >> KEY.type(32), array], -1).astype(np.uint32)
        return jax.random.wrap_key_data(jax.numpy.asarray(words), impl=_THREEFRY)
    is_weak = aval.weak_type and not array.shape and array.dtype.itemsize >= 4
    return jax.numpy.asarray(array.item() if is_weak else array)
