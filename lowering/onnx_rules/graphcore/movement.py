"""Views, whose bounds are attributes."""

from collections.abc import Sequence

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from .table import meaning


@meaning("Nop")
def identity(x: Tensor) -> Tensor:
    return x


@meaning("TensorRemap")
def remap(x: Tensor, *, remap_type: int = 0) -> Tensor:
    """The compiler chooses every layout."""
    return x


@meaning("Detach")
def detach(x: Tensor) -> Tensor:
    return x.builder.op(ipu.DetachOp, x)


@meaning("Reshape")
def reshape(x: Tensor, *, shape: Sequence[int]) -> Tensor:
    require(0 not in shape[x.rank :], f"{list(shape)} copies an axis that {list(x.shape)} lacks")
    return x.reshape(*(extent or x.shape[axis] for axis, extent in enumerate(shape)))


@meaning("Slice")
def window(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Tensor:
    axes = axes or range(len(starts))
    require(len(starts) == len(ends) == len(axes), "starts, ends and axes differ in length")
    for axis, start, end in zip(axes, starts, ends, strict=True):
        x = x.along(axis, slice(start, end))
    return x


@meaning("Reverse")
def reverse(x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    require(len(x.axes(dimensions)) == len(dimensions), f"{list(dimensions)} repeats an axis")
    return x.flip(dimensions)


@meaning("Subsample")
def subsample(x: Tensor, *, strides: Sequence[int]) -> Tensor:
    require(min(strides, default=1) > 0, f"the strides {list(strides)} must be positive")
    return x[tuple(slice(None, None, stride) for stride in strides)]
