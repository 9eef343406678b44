"""Where a chain of views finds its elements in the row-major order of its source."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..dialects.views import Chain, Reshape
from ..target.dtypes import Array, Shape


class Access(NamedTuple):
    """The pattern in which a chain of views reads its row-major source."""

    strides: Shape
    """The view's strides, in elements. After a reshape that must copy, they are the copy's."""
    run: int
    """How many consecutive elements of the view are consecutive in the source too."""

    @property
    def axis_order(self) -> Shape:
        """The view's axes from the outermost in the source to the innermost."""
        steps = [abs(stride) or math.inf for stride in self.strides]
        return tuple(sorted(range(len(steps)), key=lambda axis: -steps[axis]))


def _dataless_array(shape: Sequence[int]) -> Array:
    """Returns an array with row-major strides and no data. It must never be read."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), shape, strides)


def _contiguous_run(array: Array) -> int:
    run = 1
    for extent, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
        if extent != 1 and stride != run:
            break
        run *= extent
    return run


@lru_cache(maxsize=4096)
def access(shape: Shape, chain: Chain) -> Access:
    """Returns the pattern in which `chain` reads a row-major tensor of `shape`."""
    array, run = _dataless_array(shape), math.prod(shape)
    for view in chain:
        if not isinstance(view, Reshape):
            array = view.apply(array)
            continue
        try:
            array = array.reshape(view.shape, copy=False)
        except ValueError:
            array, run = _dataless_array(view.shape), min(run, _contiguous_run(array))
    return Access(array.strides, max(min(run, _contiguous_run(array)), 1))
