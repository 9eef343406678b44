"""What a compute set waits after an exchange, beyond the sync. See docs/design/cost-model.md."""

import math
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ..dialects.vertex import ExchangeOp, layout_of
from ..dialects.views import Broadcast
from ..target import Target
from .strides import access

_PRODUCT_DOUBLINGS = 26
"""The doublings that `product_cycles` pays for: twice 1,472 tiles, and one multicast to 32."""


def start_cycles(target: Target, tiles: Any, copies: Any = 1) -> Any:
    """Returns the cycles that a compute set on `tiles` tiles takes to start after an exchange.

    `copies` is the number of tiles that the exchange's widest multicast reaches. Each doubling of
    either costs the same. On an mk2, one tile waits for nothing, all tiles for 405 cycles, and
    twice that if all have received the same data. It takes numbers or arrays.
    """
    return target.product_cycles * np.log2(tiles * copies) / _PRODUCT_DOUBLINGS


def step_cycles(target: Target, tiles: Any, copies: Any = 1) -> Any:
    """Returns the fixed cycles of an exchange that feeds a compute set: the sync and the start."""
    return target.sync_cycles + start_cycles(target, tiles, copies)


def multicast_width(variable: SSAValue) -> int:
    """Returns how many tiles receive the same data in the exchange that makes `variable`.

    They are the copies of its layout, and the tiles along each axis that a view only repeats.
    """
    op, layout = variable.owner, layout_of(variable)
    assert isinstance(op, ExchangeOp)
    views = op.pieces.data[0].views
    if not (any(isinstance(view, Broadcast) for view in views) and op.is_view):
        return layout.copies
    strides = access(layout_of(op.operands[0]).shape, views).strides
    grids = (axis.grid for axis, stride in zip(layout.axes, strides, strict=True) if not stride)
    return layout.copies * math.prod(layout.grid[grid] for grid in grids if grid is not None)
