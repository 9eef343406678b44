"""`ipuc report --largest`: a search in which each try is a compilation."""

import math
from collections.abc import Callable

_MAX_VALUE = 1 << 24
_MAX_GROWTH = 16


def largest_fitting(fullness: Callable[[int], float]) -> int | None:
    """Returns a value that fits while the next does not, or None if 1 does not fit.

    `fullness` gives the share of the fullest tile that a value takes. Until one overflows, a line
    through the first and last try suggests the next. After that the gap is halved.
    """
    if (least := fullness(1)) > 1:
        return None
    fitting, failing, value = 1, math.inf, 2
    while fitting < value <= _MAX_VALUE:
        if (found := fullness(value)) > 1:
            failing = value
        else:
            slope, fitting = (found - least) / (value - 1), value
            reach = (1 - found) / slope if slope > 0 else math.inf
            value += math.ceil(min(max(reach, value / 4), (_MAX_GROWTH - 1) * value))
        if failing < math.inf:
            value = (fitting + int(failing)) // 2
    return fitting
