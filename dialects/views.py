"""Views: ways to look at a tensor that move no data. The graph and the tile level share them."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from xdsl.utils.exceptions import VerifyException

from ..target.dtypes import Array, Shape
from ..utils.memo import memoised
from ..utils.nominal import NominalMeta
from .base import require


@dataclass(frozen=True)
class View(metaclass=NominalMeta):
    """A rearrangement of a tensor's elements that numpy can make without computing anything."""

    NAME: ClassVar[str]

    @abstractmethod
    def shape_after(self, shape: Shape) -> Shape:
        """Returns the shape of the view of a tensor of `shape`, or raises VerifyException."""

    @abstractmethod
    def apply(self, array: Array) -> Array: ...

    def is_identity(self, shape: Shape) -> bool:
        """Whether the view leaves a tensor of `shape` unchanged."""
        return self.shape_after(shape) == shape

    def inverse(self, shape: Shape) -> "View | None":
        """The view that leads back to `shape`, if this one keeps every element exactly once."""
        return None

    def merged(self, later: "View") -> "View | None":
        """One view that equals this one followed by `later`, if there is one."""
        return None


@dataclass(frozen=True)
class Reshape(View):
    NAME = "reshape"
    shape: Shape

    def shape_after(self, shape: Shape) -> Shape:
        if math.prod(shape) != math.prod(self.shape) or min(self.shape, default=0) < 0:
            raise VerifyException(f"cannot reshape {list(shape)} to {list(self.shape)}")
        return self.shape

    def apply(self, array: Array) -> Array:
        return array.reshape(self.shape)

    def inverse(self, shape: Shape) -> View:
        return Reshape(shape)

    def merged(self, later: View) -> View | None:
        return later if isinstance(later, Reshape) else None


@dataclass(frozen=True)
class Transpose(View):
    NAME = "transpose"
    perm: Shape

    def shape_after(self, shape: Shape) -> Shape:
        if sorted(self.perm) != list(range(len(shape))):
            raise VerifyException(f"{list(self.perm)} is not a permutation of {len(shape)} axes")
        return tuple(map(shape.__getitem__, self.perm))

    def apply(self, array: Array) -> Array:
        return array.transpose(self.perm)

    def is_identity(self, shape: Shape) -> bool:
        return list(self.perm) == sorted(self.perm)

    def inverse(self, shape: Shape) -> View:
        return Transpose(tuple(self.perm.index(axis) for axis in range(len(shape))))

    def merged(self, later: View) -> View | None:
        if isinstance(later, Transpose):
            return Transpose(tuple(self.perm[axis] for axis in later.perm))
        return None


@dataclass(frozen=True)
class Slice(View):
    NAME = "slice"
    starts: Shape
    stops: Shape
    steps: Shape

    def shape_after(self, shape: Shape) -> Shape:
        ranks = {len(self.starts), len(self.stops), len(self.steps)}
        if ranks != {len(shape)}:
            require(False, f"a slice of {list(shape)} needs bounds for each axis")
        for start, stop, step, extent in zip(
            self.starts, self.stops, self.steps, shape, strict=True
        ):
            if not (0 <= start <= stop <= extent and step > 0):
                require(False, f"{start}:{stop}:{step} is not a forward slice of {extent} elements")
        return tuple(map(len, map(range, self.starts, self.stops, self.steps)))

    def apply(self, array: Array) -> Array:
        return array[(*map(slice, self.starts, self.stops, self.steps), ...)]

    def merged(self, later: View) -> View | None:
        if not isinstance(later, Slice):
            return None
        first = map(range, self.starts, self.stops, self.steps)
        second = map(slice, later.starts, later.stops, later.steps)
        taken = [kept[key] or range(0) for kept, key in zip(first, second, strict=True)]
        return Slice(
            tuple(kept.start for kept in taken),
            tuple(kept[-1] + 1 if kept else 0 for kept in taken),
            tuple(kept.step for kept in taken),
        )


@dataclass(frozen=True)
class Flip(View):
    NAME = "flip"
    axes: Shape

    def shape_after(self, shape: Shape) -> Shape:
        require_axes(self.axes, len(shape))
        return shape

    def apply(self, array: Array) -> Array:
        return np.flip(array, self.axes) if self.axes else array

    def is_identity(self, shape: Shape) -> bool:
        return all(shape[axis] <= 1 for axis in self.axes)

    def inverse(self, shape: Shape) -> View:
        return self

    def merged(self, later: View) -> View | None:
        if isinstance(later, Flip):
            return Flip(tuple(sorted({*self.axes} ^ {*later.axes})))
        return None


@dataclass(frozen=True)
class Broadcast(View):
    NAME = "broadcast"
    shape: Shape

    def shape_after(self, shape: Shape) -> Shape:
        if shape == self.shape:
            return shape
        pairs = zip(reversed(shape), reversed(self.shape), strict=False)
        valid = len(shape) <= len(self.shape) and all(old in (1, new) for old, new in pairs)
        if not valid or min(self.shape, default=0) < 0:
            raise VerifyException(f"cannot broadcast {list(shape)} to {list(self.shape)}")
        return self.shape

    def apply(self, array: Array) -> Array:
        return np.broadcast_to(array, self.shape)

    def merged(self, later: View) -> View | None:
        return later if isinstance(later, Broadcast) else None


VIEWS: dict[str, type[View]] = {
    view.NAME: view for view in (Reshape, Transpose, Slice, Flip, Broadcast)
}
Chain: TypeAlias = tuple[View, ...]
"""Views that are applied one after another."""
MAX_CHAIN = 32
"""The most views in a row that are looked through. A longer chain is copied at such intervals.

This bounds the work for each view, and so keeps the time to compile a chain linear.
"""


def require_axes(axes: Sequence[int], rank: int) -> None:
    """Raises VerifyException unless `axes` are distinct, ascending and within `rank`."""
    valid = list(axes) == sorted(set(axes)) and all(0 <= axis < rank for axis in axes)
    require(valid, f"{list(axes)} are not distinct, ascending axes of a tensor of rank {rank}")


def chain_shape(shape: Shape, chain: Sequence[View]) -> Shape:
    """Returns the shape of a tensor of `shape` after the views of `chain`."""
    for view in chain:
        shape = view.shape_after(shape)
    return shape


def apply_chain(array: Array, chain: Sequence[View]) -> Array:
    for view in chain:
        array = view.apply(array)
    return array


def invert_chain(shape: Shape, chain: Sequence[View]) -> Chain | None:
    """The views that undo `chain` on a tensor of `shape`, if it keeps every element once."""
    inverses: list[View] = []
    for view in chain:
        if (inverse := view.inverse(shape)) is None:
            return None
        inverses.append(inverse)
        shape = view.shape_after(shape)
    return tuple(reversed(inverses))


def simplify_chain(shape: Shape, chain: Sequence[View]) -> Chain:
    """An equal chain without the views that merge or cancel."""
    return _simplified(shape, tuple(chain))


@memoised
def _simplified(shape: Shape, chain: Chain) -> Chain:
    kept: list[tuple[Shape, View]] = []
    for view in chain:
        view = _as_reshape(shape, view)
        while kept and (merged := kept[-1][1].merged(view)) is not None:
            shape, _ = kept.pop()
            view = _as_reshape(shape, merged)
        if not view.is_identity(shape):
            kept.append((shape, view))
            shape = view.shape_after(shape)
    return tuple(view for _, view in kept)


def _as_reshape(shape: Shape, view: View) -> View:
    """A reshape for a view that only moves or adds axes of extent 1, else the view itself."""
    if isinstance(view, Transpose):
        moved = [axis for axis in view.perm if shape[axis] != 1]
        if moved == sorted(moved):
            return Reshape(view.shape_after(shape))
    if isinstance(view, Broadcast) and math.prod(view.shape) == math.prod(shape):
        return Reshape(view.shape)
    return view
