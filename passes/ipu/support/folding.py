"""The guards of the passes that fold constant scales and shifts, so that they only round."""

from collections.abc import Hashable

import numpy as np
from xdsl.ir import Operation, SSAValue

from ....analysis.graph.edges import edge_inputs
from ....analysis.graph.sensitivity import discrete_inputs
from ....codelets.conv.exactness import MAX_WEIGHT
from ....codelets.functions import FUNCTIONS
from ....dialects.blobs import Blob
from ....dialects.ipu.constants import float_limits
from ....target.dtypes import FLOAT32, Array, DType, widen
from ....utils.memo import cached_on

LARGE_SHIFT = 256.0
"""A larger shift may be there to cancel, as in (x - 1e6) * s, so it is applied where it stands."""
_SMALL_SHIFT = 16.0
"""The same limit where the error would stand out: in narrow floats, and on exact values."""
_MAX_SUNK_SHARE = 1 / 16
"""The share of the weights that a scale may make subnormal. A trained layer has a few tiny ones."""


class Leeway:
    """Knows which float values within an op may be rounded otherwise than the program says."""

    def __init__(self, root: Operation) -> None:
        # Even trained weights give exact products, as of zeros or of a one-hot row.
        self._fixed = discrete_inputs(root) | edge_inputs(root, only_directly=True)
        self._before_edges = edge_inputs(root)

    def allows(self, value: SSAValue, is_rounded: bool) -> bool:
        """Whether `value` may change in its last digits, given whether those are rounded anyway."""
        return value not in self._fixed and (is_rounded or value not in self._before_edges)


def may_join(moved: Array, added: Array, dtype: DType, is_rounded: bool) -> bool:
    """Whether little is lost if a shift is `moved` past a scale, and joins one that is `added`.

    Where x cancels the first, the plain ops are exact, but the merged ones err by its last digit.
    """
    first, second = np.abs(moved).max(initial=0), np.abs(added).max(initial=0)
    if 0 < second < first * float_limits(dtype).epsilon ** 0.5:
        return False  # an epsilon
    return first <= (LARGE_SHIFT if is_rounded and dtype == FLOAT32 else _SMALL_SHIFT)


def scaled_weights(weights: Blob, scale: Array, axis: int) -> Blob | None:
    """Returns `weights` times `scale` along `axis`, which counts from the end.

    It returns None if they would be huge, not finite, or sink into the subnormal numbers.
    """
    with np.errstate(all="ignore"):
        factors = scale.astype(FLOAT32).reshape(-1, *[1] * (-axis - 1))
    # Each entry point, and each point of a search, asks about the same weights.
    verdicts = cached_on(weights, "_bears_scale", lambda _: dict[Hashable, bool]())
    if (key := (axis, scale.dtype, scale.tobytes())) not in verdicts:
        verdicts[key] = _bears_scale(weights, scale, factors, axis)
    weights.release()
    if not verdicts[key]:
        return None
    return Blob.map(FUNCTIONS["mul"].evaluate, weights.dtype, Blob.of(factors), weights)


def _bears_scale(weights: Blob, scale: Array, factors: Array, axis: int) -> bool:
    limits, others = float_limits(weights.dtype), tuple({*range(-len(weights.shape), 0)} - {axis})
    sunk_count, is_zero = 0, np.broadcast_to(scale.reshape(-1) == 0, weights.shape[axis])
    for part in weights.parts(axis):
        wide, own = widen(weights.read(part)), factors[part[axis]] if scale.size > 1 else factors
        with np.errstate(all="ignore"):
            magnitudes = np.abs(scaled := wide * own, out=scaled)
        if not magnitudes.max(initial=0) <= min(limits.largest, MAX_WEIGHT):
            return False
        if magnitudes.min(initial=np.inf) < limits.smallest_normal:
            subnormal = magnitudes < limits.smallest_normal
            sunk = subnormal & (np.abs(wide) >= limits.smallest_normal)
            if (subnormal.all(others) & sunk.any(others) & ~is_zero[part[axis]]).any():
                return False  # a whole channel is lost
            sunk_count += np.count_nonzero(sunk)
    return bool(sunk_count <= _MAX_SUNK_SHARE * weights.size)
