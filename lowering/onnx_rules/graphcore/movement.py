"""Views, whose bounds are attributes."""

from collections.abc import Sequence

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from .table import graphcore_rule


@graphcore_rule("Nop")
def identity(x: Tensor) -> Tensor:
    return x


@graphcore_rule("TensorRemap")
def remap(x: Tensor, *, remap_type: int = 0) -> Tensor:
    """`x` itself, since the compiler chooses every layout."""
    return x


@graphcore_rule("Detach")
def detach(x: Tensor) -> Tensor:
    return x.builder.op(ipu.DetachOp, x)


@graphcore_rule("Reshape")
def reshape(x: Tensor, *, shape: Sequence[int]) -> Tensor:
    require(0 not in shape[x.rank :], f"{list(shape)} copies an axis that {list(x.shape)} lacks")
    return x.reshape(*(extent or x.shape[axis] for axis, extent in enumerate(shape)))


@graphcore_rule("Slice")
def window(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Tensor:
    axes = axes or range(len(starts))
    require(len(starts) == len(ends) == len(axes), "starts, ends and axes differ in length")
    for axis, start, end in zip(axes, starts, ends, strict=True):
        x = x.along(axis, slice(start, end))
    return x


@graphcore_rule("Reverse")
def reverse(x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    require(len(x.axes(dimensions)) == len(dimensions), f"{list(dimensions)} repeats an axis")
    return x.flip(dimensions)


@graphcore_rule("Subsample")
def subsample(x: Tensor, *, strides: Sequence[int]) -> Tensor:
    require(min(strides, default=1) > 0, f"the strides {list(strides)} must be positive")
    return x[tuple(slice(None, None, stride) for stride in strides)]
