"""Strided tensors in buffers that do not exist yet. No tensor can reach outside its buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...codelets.window import Window
from ...dialects import views
from ...errors import ExecutionError
from ...target.dtypes import INT64, Array, DType, Shape

_OFFSETS: "WeakValueDictionary[tuple[Shape, Shape], Array]" = WeakValueDictionary()


def require(condition: object, message: str) -> None:
    """Stops the planning of a call that would read or write what it should not."""
    if not condition:
        raise ExecutionError(f"cannot run a compiled kernel: {message}")


@dataclass(eq=False)
class Buffer:
    """A flat array. A constant has its `data`, and any other gets its memory in each run."""

    dtype: DType
    size: int
    data: Array | None = None

    @property
    def is_constant(self) -> bool:
        return self.data is not None


class Pliable(Buffer):
    """An operand that may be given any layout, as the run that reads it also makes the next one."""


@dataclass(frozen=True)
class Tensor:
    """A view of a buffer, which is never empty. Offsets and strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    """The stride of an axis of extent 1 is always 0."""

    def __post_init__(self) -> None:
        strides, low, high = list[int](), self.offset, self.offset
        for extent, stride in zip(self.shape, self.strides, strict=True):
            require(extent > 0, "a tensor is empty")
            strides.append(stride if extent > 1 else 0)
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        require(low >= 0 and high < self.buffer.size, "a tensor reaches outside its buffer")
        object.__setattr__(self, "strides", tuple(strides))

    @staticmethod
    def empty(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> "Tensor":
        """Returns all of a new buffer, whose axes lie in `order`, from the outermost."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = size
            size *= shape[axis]
        return Tensor(Buffer(dtype, size), 0, shape, tuple(strides))

    @staticmethod
    def of(array: Array) -> "Tensor":
        """Returns a constant that shares the memory of `array`."""
        size = array.itemsize
        if any(stride < 0 or stride % size for stride in array.strides):
            array = array.copy()
        strides = tuple(stride // size for stride in array.strides)
        span = 1 + sum((n - 1) * stride for n, stride in zip(array.shape, strides, strict=True))
        data = as_strided(array, (span,), (size,), writeable=False)
        return Tensor(Buffer(array.dtype, span, data), 0, array.shape, strides)

    def within(self, data: Array) -> Array:
        """Returns this view of `data`, which holds the buffer."""
        strides = [stride * data.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, data, self.offset * data.itemsize, strides)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.buffer.is_constant

    @property
    def compact_shape(self) -> Shape:
        """The shape in which each broadcast axis has extent 1."""
        return tuple(n if stride else 1 for n, stride in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> Shape:
        """The axes as they lie in memory, from the outermost. Broadcast axes keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(by_stride) if s else axis for axis, s in enumerate(self.strides))

    def restrided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Tensor":
        """Returns another view of the buffer, which starts `offset` after this one."""
        return Tensor(self.buffer, self.offset + offset, tuple(shape), tuple(strides))

    def transpose(self, axes: Sequence[int]) -> "Tensor":
        """Returns the given axes in their order. Any other is held at its first index."""
        return self.restrided([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def expand(self, axis: int, count: int = 1) -> "Tensor":
        """Returns the tensor with `count` new axes of extent 1 before `axis`."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis:axis], strides[axis:axis] = [1] * count, [0] * count
        return self.restrided(shape, strides)

    def broadcast(self, shape: Shape) -> "Tensor":
        if shape == self.shape:
            return self
        padded = self.expand(0, len(shape) - len(self.shape))
        fits = all(old in (1, new) for old, new in zip(padded.shape, shape, strict=True))
        require(fits, f"{list(self.shape)} does not broadcast to {list(shape)}")
        return self.restrided(shape, padded.strides)

    def take(self, ranges: Sequence[range]) -> "Tensor":
        """Returns the elements at the positions of one range for each axis."""
        axes = list(zip(ranges, self.strides, strict=True))
        offset = sum(kept.start * stride for kept, stride in axes)
        return self.restrided(list(map(len, ranges)), [r.step * s for r, s in axes], offset)

    def cut(self, axis: int, start: int, stop: int) -> "Tensor":
        ranges = list(map(range, self.shape))
        ranges[axis] = range(start, stop)
        return self.take(ranges)

    def reshape(self, shape: Shape) -> "Tensor | None":
        """Returns the tensor in another shape, or None if that needs a copy."""
        require(math.prod(shape) == self.size, f"{list(self.shape)} cannot become {list(shape)}")
        runs = merged_axes([self], range(len(self.shape)))
        strides, left, stride = list[int](), 1, 0
        for extent in reversed(shape):
            if extent > 1 and left == 1:
                left, axis = runs.pop()
                stride = self.strides[axis]
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self.restrided(shape, strides[::-1])

    def view(self, view: views.View) -> "Tensor | None":
        """Returns `view` of the tensor, or None if that needs a copy."""
        match view:
            case views.Reshape(shape):
                return self.reshape(shape)
            case views.Transpose(perm):
                return self.transpose(perm)
            case views.Slice(starts, stops, steps):
                return self.take(list(map(range, starts, stops, steps)))
            case views.Flip(axes):
                ranges = enumerate(map(range, self.shape))
                return self.take([kept[::-1] if axis in axes else kept for axis, kept in ranges])
            case _:
                assert isinstance(view, views.Broadcast)
                return self.broadcast(view.shape)

    def slide(self, window: Window, field: Shape) -> "Tensor":
        """Returns `[N, *input field, *rest]` as `[N, *field, *rest[:-1], *kernel, rest[-1]]`."""
        rest, steps = slice(1 + window.rank, -1), self.strides[1 : 1 + window.rank]
        shape = (self.shape[0], *field, *self.shape[rest], *window.kernel, self.shape[-1])
        moves = [step * stride for step, stride in zip(steps, window.strides, strict=True)]
        taps = [step * dilation for step, dilation in zip(steps, window.dilations, strict=True)]
        strides = (self.strides[0], *moves, *self.strides[rest], *taps, self.strides[-1])
        return self.restrided(shape, strides)

    def offsets(self, axes: slice) -> Array:
        """Returns the offset of each index of some axes, in row-major order."""
        runs = merged_axes([self], range(len(self.shape))[axes])
        key = tuple(extent for extent, _ in runs), tuple(self.strides[axis] for _, axis in runs)
        if (table := _OFFSETS.get(key)) is None:
            table = np.zeros(1, INT64)
            for extent, stride in zip(*key, strict=True):
                table = (table[:, None] + np.arange(extent) * stride).ravel()
            _OFFSETS[key] = table
        return table


def merged_axes(tensors: Sequence[Tensor], axes: Sequence[int]) -> list[tuple[int, int]]:
    """Joins the neighbours among `axes` that all tensors step through as one, and drops unit axes.

    Returns the extent of each joined axis, and the innermost of its axes, which has its stride.
    """
    runs: list[tuple[int, int]] = []
    for axis in axes:
        if (extent := tensors[0].shape[axis]) == 1:
            continue
        if runs and all(x.strides[runs[-1][1]] == x.strides[axis] * extent for x in tensors):
            extent *= runs.pop()[0]
        runs.append((extent, axis))
    return runs


def with_axes(tensor: Tensor, runs: Sequence[tuple[int, int]]) -> Tensor:
    """Returns `tensor` with the axes that `merged_axes` found."""
    return tensor.restrided([n for n, _ in runs], [tensor.strides[axis] for _, axis in runs])
