"""Sliding windows and convolution weights, as functions on tensors."""

import numpy as np

from ...codelets.window import Window
from ..base import require
from .builder import Tensor


def transposed_weights(weights: Tensor, groups: int) -> Tensor:
    """Swaps the input and output channels of each group, and flips the kernel."""
    inputs, outputs, *kernel = weights.shape
    require(groups > 0 and inputs % groups == 0, f"{inputs} channels do not make {groups} groups")
    swapped = weights.reshape(groups, inputs // groups, outputs, *kernel).moveaxis(1, 2)
    merged = swapped.reshape(groups * outputs, inputs // groups, *kernel)
    return merged.flip(range(2, weights.rank))


def tap_offsets(window: Window) -> list[list[int]]:
    """Returns the offset in the window of each tap (kernel position), in row-major order."""
    return [np.multiply(tap, window.dilations).tolist() for tap in np.ndindex(window.kernel)]


def taps(x: Tensor, window: Window) -> list[Tensor]:
    """Returns, for each tap, the `[..., *output field]` elements of `[..., *field]` it reads."""
    output = window.output_field(x.shape[x.rank - window.rank :])
    reach = [(count - 1) * stride + 1 for count, stride in zip(output, window.strides, strict=True)]
    return [
        x[(..., *map(slice, offset, np.add(offset, reach).tolist(), window.strides))]
        for offset in tap_offsets(window)
    ]
