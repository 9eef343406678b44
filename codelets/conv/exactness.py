"""Tells weights whose products are always rounded from those that may give exact sums.

Only the former may be transformed. A count, an index or a hand-made filter has round weights, such
as 3 or 0.25, and what reads its result may rely on every digit.
"""

import numpy as np

from ...target.dtypes import UINT32, Array, DType, float_info, widen

MAX_WEIGHT = 2.0**40
"""The largest weight that is transformed. Sums with larger ones may overflow before they cancel."""
_SINGLE_MANTISSA_BITS = 23
_SAMPLE = 4
"""How many weights along each axis are looked at first. For trained weights that is enough."""


def _is_ragged(weights: Array, dtype: DType) -> Array:
    """Returns a mask of the fractions that use the last third of the mantissa of `dtype`."""
    wide = widen(weights)
    last_bits = (1 << _SINGLE_MANTISSA_BITS - float_info(dtype).nmant * 2 // 3) - 1
    return (wide.view(UINT32) & last_bits != 0) & (wide != np.rint(wide))


def always_rounds(weights: Array, output_axis: int, dtype: DType) -> bool:
    """Returns whether each output has a weight that is not round, as trained weights do.

    Outputs whose weights are all zero do not count. `dtype` is the type that the weights are meant
    as, which may be narrower than the array's.
    """
    outputs = np.moveaxis(weights, output_axis, 0)
    sample = outputs[:, *[slice(_SAMPLE)] * (outputs.ndim - 1)]
    settled = _is_ragged(sample, dtype).any(tuple(range(1, sample.ndim)))
    others = (outputs[number] for number in np.flatnonzero(~settled))
    return all(_is_ragged(other, dtype).any() or not other.any() for other in others)
