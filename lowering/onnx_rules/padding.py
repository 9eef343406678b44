"""Reads the attributes that give the window and the padding of a convolution or a pool."""

from collections.abc import Sequence
from typing import NamedTuple

from ...codelets.window import Window
from ...dialects.base import require
from ...target.dtypes import Shape

SAME_MODES = ("SAME_UPPER", "SAME_LOWER")


class Border(NamedTuple):
    """The padding before and after each spatial axis."""

    before: Shape
    after: Shape


def window_of(
    field: Shape, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Window:
    """The window over the spatial extents `field`. Absent strides and dilations are 1."""
    ones = (1,) * len(field)
    settings = tuple(kernel), tuple(strides) or ones, tuple(dilations) or ones
    valid = all(len(sizes) == len(field) and min(sizes, default=0) > 0 for sizes in settings)
    require(valid, f"the kernel, strides and dilations need {len(field)} positive entries each")
    return Window(*settings)


def explicit_border(rank: int, pads: Sequence[int], auto_pad: str) -> Border:
    """The border that `pads` gives, for an `auto_pad` that is not one of `SAME_MODES`."""
    require(auto_pad in ("NOTSET", "VALID", ""), f"the auto_pad {auto_pad!r} is unknown")
    if auto_pad == "VALID" or not pads:
        pads = (0,) * 2 * rank
    require(len(pads) == 2 * rank, f"{rank} spatial axes need {2 * rank} pads")
    return Border(tuple(pads[:rank]), tuple(pads[rank:]))


def shared_border(totals: Sequence[int], auto_pad: str) -> Border:
    """The border that divides each axis's total padding between its two ends.

    An odd element goes before, or after with SAME_UPPER. A negative total all goes after.
    """
    odd_first = auto_pad != "SAME_UPPER"
    before = tuple((max(total, 0) + odd_first) // 2 for total in totals)
    return Border(before, tuple(total - low for total, low in zip(totals, before, strict=True)))


def border_of(field: Shape, window: Window, pads: Sequence[int], auto_pad: str) -> Border:
    """The border of a convolution or a pool, under any `auto_pad`."""
    if auto_pad not in SAME_MODES:
        return explicit_border(window.rank, pads, auto_pad)
    output = tuple(-(-n // stride) for n, stride in zip(field, window.strides, strict=True))
    needed = zip(window.input_field(output), field, strict=True)
    return shared_border([max(need - extent, 0) for need, extent in needed], auto_pad)
