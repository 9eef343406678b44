"""The geometry of a sliding window, which convolutions and pools share."""

from dataclasses import dataclass

import numpy as np

from ..target.dtypes import Array, Shape


@dataclass(frozen=True)
class Window:
    """The kernel size, stride and dilation of a sliding window, for each spatial axis."""

    kernel: Shape = ()
    strides: Shape = ()
    dilations: Shape = ()

    def __post_init__(self) -> None:
        if not len(self.kernel) == len(self.strides) == len(self.dilations):
            raise ValueError("a window needs a kernel size, a stride and a dilation for each axis")
        if min((*self.kernel, *self.strides, *self.dilations), default=1) < 1:
            raise ValueError("kernel sizes, strides and dilations must be positive")

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> Shape:
        """The input elements from the first tap to the last, on each axis."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def output_field(self, field: Shape) -> Shape:
        """Returns the spatial shape of the output, for an unpadded input of shape `field`."""
        axes = zip(field, self.spans, self.strides, strict=True)
        return tuple((extent - span) // stride + 1 for extent, span, stride in axes)

    def input_field(self, field: Shape) -> Shape:
        """Returns the smallest spatial shape of an input that gives an output of shape `field`."""
        axes = zip(field, self.spans, self.strides, strict=True)
        return tuple((extent - 1) * stride + span for extent, span, stride in axes)

    def slide(self, x: Array, field: Shape) -> Array:
        """Returns a view of `[..., *input field, C]` as `[..., *field, *kernel, C]`."""
        first = x.ndim - 1 - self.rank
        steps = x.strides[first:-1]
        shape = (*x.shape[:first], *field, *self.kernel, x.shape[-1])
        strides = (
            *x.strides[:first],
            *(step * stride for step, stride in zip(steps, self.strides, strict=True)),
            *(step * dilation for step, dilation in zip(steps, self.dilations, strict=True)),
            x.strides[-1],
        )
        # Through unsigned integers, as `as_strided` cannot describe bfloat16 or float8.
        bits = x.view(f"u{x.itemsize}")
        return np.lib.stride_tricks.as_strided(bits, shape, strides, writeable=False).view(x.dtype)
