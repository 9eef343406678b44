"""Concatenation that copies nothing if its parts lie side by side in memory already."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from .file_maps import release_pages


def concatenated(parts: Sequence[NDArray[Any]], axis: int) -> NDArray[Any]:
    """`np.concatenate` for parts that are not needed again. It is a view if they were one array."""
    if all(_follows(a, b, axis) for a, b in pairwise(parts)):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        if (whole := as_strided(parts[0], shape, parts[0].strides, writeable=False)).flags.forc:
            return whole
    whole = np.concatenate(parts, axis)
    for part in parts:
        release_pages(part)
    return whole


def _follows(a: NDArray[Any], b: NDArray[Any], axis: int) -> bool:
    """Whether `b` is what comes next after `a`, along `axis` of an array that both view."""
    return (
        a.base is not None
        and a.base is b.base
        and (a.dtype, a.strides) == (b.dtype, b.strides)
        and np.array_equal(np.delete(a.shape, axis), np.delete(b.shape, axis))
        and a.ctypes.data + a.shape[axis] * a.strides[axis] == b.ctypes.data
    )
