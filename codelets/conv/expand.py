"""The on-tile copy that turns a kernel's taps into input channels (im2col)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...target import Target
from ...target.dtypes import Array, DType, Shape
from ..base import Codelet, Field, Signature, Site, Slide, expect, labels, register
from ..window import Window
from .arithmetic import patches


@register
@dataclass(frozen=True)
class ExpandKernel(Codelet):
    """Copies each window into the channels: `[N, *input field, G, C]` to `[N, *field, G, T]`."""

    NAME = "poplin::ExpandKernel"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True

    dtype: DType
    window: Window
    channels: int
    """T, the channels of the result: C for each tap."""
    block: int
    """`channels`, padded to the grain of the vertex that reads the result."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        field = labels(self.window.rank, "f")
        slides = map(Slide, field, self.window.spans, self.window.strides)
        operand = Field(self.dtype, ("n", *slides, "g", "c"))
        result = Field(self.dtype, ("n", *field, "g", "t"))
        return Signature(
            (operand,), (result,), extents={"t": self.channels}, blocks={"t": self.block}
        )

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        taps = math.prod(self.window.kernel) * blocks[0][-1]
        expect(taps == self.channels <= self.block, f"the windows make {taps} channels")

    def run(self, site: Site, *operands: Array) -> Array:
        (x,), rank = operands, self.window.rank
        windows = np.moveaxis(
            patches(x, self.window, site.shapes[0][1:-2]), -3 - 2 * rank, -2 - rank
        )
        taps = math.prod(windows.shape[-1 - rank :])
        result = np.empty((*windows.shape[: -1 - rank], site.shapes[0][-1]), self.dtype)
        result[..., :taps].reshape(windows.shape, copy=False)[...] = windows
        return result

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return math.ceil(self.estimate(math.prod(results[0])))

    @staticmethod
    def estimate(elements: Any) -> Any:
        """Returns the cycles to write `elements`, given as a number or an array."""
        return 200 + 1.25 * elements
