"""The value of a constant: a type, and a recipe for its elements or no data at all.

A pass composes recipes, as in `weights.view(transpose).astype(FLOAT16)`, and asks for `statistics`.
Nothing large is computed until a run or a save asks for `array`. Small results are computed at
once, so that they print as numbers and compare by content.
"""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import InvalidInputError
from ..target.dtypes import ELEMENTS, Array, DType, Shape, kind, widen
from ..utils.file_maps import is_immutable, release_pages
from . import views
from .types import Spec

SMALL_ELEMENTS = 4096
"""The size up to which a constant, such as a bias, is cheap to compute, scan or store twice."""
_PART_ELEMENTS = 1 << 17
"""About how many elements are scanned at a time. So many stay in the processor's cache."""
_HASHED_ELEMENTS = 128
_MAX_STEPS = 64
"""A longer recipe is computed at once, as it could take deep recursion or exponential time."""
Part: TypeAlias = tuple[slice, ...]
"""A box within a tensor: a slice with both bounds, and no step, for each axis."""


def raw_bytes(array: Array) -> Array:
    """Returns the bytes of `array` in row-major order, as a vector of uint8."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def compact(array: Array) -> Array:
    """Returns a view of `array` in which each broadcast axis has extent 1."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _holds_integers(array: Array) -> bool:
    return all((part == np.rint(part)).all() for part in map(widen, (array.flat[:64], array)))


class Statistics(NamedTuple):
    """What a pass may ask of a constant in place of its elements."""

    low: float
    high: float
    """The least and the greatest finite element, or 0 if there is none."""
    is_finite: bool
    is_whole: bool
    """Whether each finite element is an integer."""

    @classmethod
    def of(cls, array: Array) -> "Statistics":
        return cls.of_parts([compact(array)])

    @classmethod
    def of_parts(cls, parts: Iterable[Array]) -> "Statistics":
        low, high, is_finite, is_whole = math.inf, -math.inf, True, True
        for part in (widen(part) for part in parts if part.size):
            ends = float(part.min()), float(part.max())
            if not all(map(math.isfinite, ends)):
                is_finite, part = False, part[np.isfinite(part)]
                ends = float(part.min(initial=np.inf)), float(part.max(initial=-np.inf))
            low, high = min(low, ends[0]), max(high, ends[1])
            is_whole = is_whole and (kind(part.dtype) != "f" or _holds_integers(part))
        return cls(*((low, high) if low <= high else (0.0, 0.0)), is_finite, is_whole)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


class Blob(ABC):
    """An immutable tensor. Each subclass is a kind of recipe.

    Blobs are equal if they have the same recipe, or hold the same elements. Comparing them computes
    no recipe, so two that are made in different ways differ even if their elements would not.
    """

    def __init__(self, spec: Spec, *operands: "Blob") -> None:
        self.spec, self._operands = spec, operands
        self.shape, self.dtype = spec
        self.size = math.prod(self.shape)
        self.has_data = all(operand.has_data for operand in operands)
        self.is_embedded = False
        """Whether it prints as bytes however large it is, for a tool that writes no side file."""
        self._array: Array | None = None
        self._steps: int = 1 + sum(operand._steps for operand in operands)

    @staticmethod
    def of(value: Any) -> "Blob":
        """Returns a blob of an array. Its elements are copied, unless nothing can change them."""
        if isinstance(value, Blob):
            return value
        array = np.asarray(value)
        if array.dtype.kind in "US":
            array = array.astype(str).astype(object)
        if array.dtype not in ELEMENTS:
            raise ValueError(f"a constant cannot have the type {array.dtype}")
        if is_immutable(array):
            return _Held(array)
        own = _read_only((compact(array) if 0 in array.strides else array).copy("K"))
        return _Held(own if own.shape == array.shape else np.broadcast_to(own, array.shape))

    @staticmethod
    def join(blobs: Sequence["Blob"], axis: int) -> "Blob":
        """Returns the blobs side by side along `axis`."""
        if each := _for_each_slice(blobs):
            return Sliced.of_each([Blob.join(own, axis) for own in each])
        return _Joined(blobs, axis % len(blobs[0].shape))._settled()

    @staticmethod
    def map(function: Callable[..., Array], dtype: DType, *operands: "Blob") -> "Blob":
        """Returns an elementwise `function` of blobs, which broadcast, that gives `dtype`.

        Repeats along broadcast axes are computed and stored once.
        """
        if each := _for_each_slice(operands):
            return Sliced.of_each([Blob.map(function, dtype, *own) for own in each])
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        mapped = _Mapped(function, dtype, *(operand.compact() for operand in operands))
        return mapped._settled().view(views.Broadcast(shape))

    def of_slice(self, number: int) -> "Blob":
        """Returns the blob as one slice of a tensor-parallel program has it."""
        return self

    def astype(self, dtype: DType) -> "Blob":
        return self if dtype == self.dtype else Blob.map(_Cast(dtype), dtype, self)

    def view(self, *chain: views.View) -> "Blob":
        """Returns the blob after the views of `chain`."""
        if not (chain := views.simplify_chain(self.shape, chain)):
            return self
        if self._array is not None and (self.size <= SMALL_ELEMENTS or self._repeated):
            return _Held(views.apply_chain(self._array, chain))
        return _Viewed(self, chain)._settled()

    def compact(self) -> "Blob":
        """Returns the blob with extent 1 for each broadcast axis."""
        if not (repeated := self._repeated):
            return self
        stops = tuple(1 if axis in repeated else n for axis, n in enumerate(self.shape))
        return self.view(views.Slice((0,) * len(stops), stops, (1,) * len(stops)))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @cached_property
    def stored_size(self) -> int:
        """The number of elements, with those that repeat along a broadcast axis counted once."""
        return math.prod(n for axis, n in enumerate(self.shape) if axis not in self._repeated)

    @property
    def is_splat(self) -> bool:
        """Whether one stored element is broadcast to the whole shape."""
        return self.stored_size == 1

    @property
    def array(self) -> Array:
        """The elements, which are computed once and then kept."""
        if self._array is None:
            self._array = _read_only(self.read())
            self.release()
        return self._array

    def release(self) -> None:
        """Gives back the pages of the mapped files that reading the blob has brought in."""
        if self._array is not None:
            release_pages(self._array)
        for operand in self._operands:
            operand.release()

    def hold(self, equal: Array) -> None:
        """Keeps `equal`, which has the same elements and will not change, in place of `array`."""
        self._array = _read_only(equal.view())

    def read(self, part: Part | None = None) -> Array:
        """Returns the elements of a part, or all of them, and keeps nothing that it computes."""
        if self._array is not None:
            return self._array if part is None else self._array[(*part, ...)]
        return self._compute(
            tuple(map(slice, (0,) * len(self.shape), self.shape)) if part is None else part
        )

    def parts(self, axis: int | None = None) -> Iterator[Part]:
        """Cuts the blob along `axis`, by default its longest, into parts that are quick to scan.

        Without data there is only the first part, as a guess is alike throughout.
        """
        whole = [slice(0, extent) for extent in self.shape]
        if self.size <= _PART_ELEMENTS:
            yield tuple(whole)
            return
        axis = int(np.argmax(self.shape)) if axis is None else axis
        extent = self.shape[axis]
        step = max(extent * _PART_ELEMENTS // self.size, 1)
        for start in range(0, extent if self.has_data else 1, step):
            whole[axis] = slice(start, min(start + step, extent))
            yield tuple(whole)

    @cached_property
    def statistics(self) -> Statistics:
        """It follows from the operands' where that is exact, and else from a scan, part by part."""
        found = self._derived_statistics() or Statistics.of_parts(self.compact()._scan())
        self.release()
        return found

    @cached_property
    def digest(self) -> str | None:
        """A hash of the elements' bytes in row-major order, or None if those are unknown."""
        return (
            hashlib.sha256(raw_bytes(self.read()).data).hexdigest()[:32] if self.has_data else None
        )

    def _scan(self) -> Iterator[Array]:
        return map(self.read, self.parts())

    def _settled(self) -> "Blob":
        """Returns the elements in place of the recipe, if they are few or the recipe is long."""
        is_small = self.has_data and self.stored_size <= SMALL_ELEMENTS
        return Blob.of(self.read()) if is_small or self._steps > _MAX_STEPS else self

    @abstractmethod
    def _compute(self, part: Part) -> Array: ...

    def _derived_statistics(self) -> Statistics | None:
        return None

    @cached_property
    def _repeated(self) -> frozenset[int]:
        """The broadcast axes."""
        return frozenset()

    @property
    def _settings(self) -> Hashable:
        """What decides the elements, beside the class, the type and the operands."""
        return id(self)

    @cached_property
    def _hash(self) -> int:
        return hash((self.spec, self._settings, self._operands))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Blob)
            and type(other) is type(self)
            and (self.spec, self._settings) == (other.spec, other._settings)
            and self._has_data_of(other)
        )

    def _has_data_of(self, other: "Blob") -> bool:
        return self._operands == other._operands

    def __repr__(self) -> str:
        return f"Blob({self.spec})"


class _Held(Blob):
    """Elements that are in memory, or in a range of a mapped file."""

    def __init__(self, array: Array) -> None:
        super().__init__(Spec(array.shape, array.dtype))
        self.hold(array)

    def _compute(self, part: Part) -> Array:
        return self.array[part]

    @cached_property
    def _repeated(self) -> frozenset[int]:
        steps = enumerate(zip(self.array.strides, self.shape, strict=True))
        return frozenset(axis for axis, (stride, n) in steps if n > 1 and not stride)

    @cached_property
    def _settings(self) -> Hashable:  # pyright: ignore[reportIncompatibleMethodOverride]
        if kind(self.dtype) == "s":
            return tuple(self.array.flat)
        return self.array.flat[:_HASHED_ELEMENTS].tobytes()

    def _has_data_of(self, other: Blob) -> bool:
        is_covered = self.size <= _HASHED_ELEMENTS or kind(self.dtype) == "s"
        return is_covered or (self.is_splat and other.is_splat) or self.digest == other.digest


class Absent(Blob):
    """A tensor of which only the type is known. It equals no other, unless they share a digest."""

    def __init__(self, spec: Spec, name: str = "", digest: str | None = None) -> None:
        super().__init__(spec)
        self.has_data, self.name, self.digest = False, name, digest

    def _compute(self, part: Part) -> Array:
        name = repr(self.name) if self.name else self.digest
        what = f"the {self.spec} constant {name}" if name else f"a {self.spec} constant"
        cause = ": its side file was not found" if self.digest else ""
        raise InvalidInputError(f"the data of {what} is needed, and is missing{cause}")

    @property
    def _settings(self) -> Hashable:
        return self.digest or id(self)


class Sliced(Blob):
    """A tensor that differs between the slices of a tensor-parallel program.

    A recipe applies to the tensor of each slice. Only those have elements that can be read.
    """

    def __init__(self, slices: Sequence[Blob]) -> None:
        super().__init__(slices[0].spec, *slices)
        self.slices = self._operands

    @staticmethod
    def of_each(slices: Sequence[Blob]) -> Blob:
        """Returns the blob for these tensors, which is a plain one if they are one number."""
        is_shared = all(x.is_splat and x.has_data and x == slices[0] for x in slices)
        return slices[0] if is_shared else Sliced(slices)

    def of_slice(self, number: int) -> Blob:
        return self.slices[number]

    def view(self, *chain: views.View) -> Blob:
        return Sliced([each.view(*chain) for each in self.slices]) if chain else self

    @property
    def is_splat(self) -> bool:
        return False

    def _compute(self, part: Part) -> Array:
        raise InvalidInputError(f"a {self.spec} constant is needed whole, and differs by slice")

    def _derived_statistics(self) -> Statistics | None:
        known = self.slices if self.has_data else self.slices[:1]
        lows, highs, finite, whole = zip(*(each.statistics for each in known), strict=True)
        return Statistics(min(lows), max(highs), all(finite), all(whole))

    @cached_property
    def _repeated(self) -> frozenset[int]:
        return frozenset[int].intersection(*(each._repeated for each in self.slices))

    @property
    def _settings(self) -> Hashable:
        return None


def _for_each_slice(blobs: Sequence[Blob]) -> list[list[Blob]]:
    """Returns the blobs as each slice has them, or nothing if all slices have the same."""
    count = next((len(blob.slices) for blob in blobs if isinstance(blob, Sliced)), 0)
    return [[blob.of_slice(number) for blob in blobs] for number in range(count)]


class _Viewed(Blob):
    def __init__(self, source: Blob, chain: views.Chain) -> None:
        super().__init__(Spec(views.chain_shape(source.shape, chain), source.dtype), source)
        self._source, self._chain = source, chain

    def view(self, *chain: views.View) -> Blob:
        return self._source.view(*self._chain, *chain)

    @property
    def array(self) -> Array:
        if self._array is None and self.stored_size >= self._source.stored_size:
            _ = self._source.array  # so that all views of the whole share one copy
        return super().array

    def _compute(self, part: Part) -> Array:
        if self._source._array is not None:
            return views.apply_chain(self._source._array, self._chain)[(*part, ...)]
        *earlier, last = self._chain
        source = _Viewed(self._source, tuple(earlier)) if earlier else self._source
        match last:
            case views.Transpose(perm):
                return last.apply(source.read(tuple(part[perm.index(i)] for i in range(len(perm)))))
            case views.Slice(starts, _, steps) if set(steps) == {1}:
                pairs = zip(part, starts, strict=True)
                return source.read(tuple(slice(x.start + n, x.stop + n) for x, n in pairs))
            case _:
                return last.apply(source.read())[(*part, ...)]

    def parts(self, axis: int | None = None) -> Iterator[Part]:
        # After other views, each part would have to compute the whole source.
        is_direct = all(isinstance(view, views.Transpose | views.Slice) for view in self._chain)
        return super().parts(axis) if is_direct else iter([tuple(slice(0, n) for n in self.shape)])

    def _derived_statistics(self) -> Statistics | None:
        is_part = any(isinstance(view, views.Slice) for view in self._chain) or not self.size
        return None if is_part else self._source.statistics

    @cached_property
    def _repeated(self) -> frozenset[int]:
        shape, axes = self._source.shape, self._source._repeated
        for view in self._chain:
            before, shape = shape, view.shape_after(shape)
            axes = _repeated_after(view, before, shape, axes)
        return frozenset(axis for axis in axes if shape[axis] > 1)

    @property
    def _settings(self) -> Hashable:
        return self._chain


def _repeated_after(view: views.View, old: Shape, new: Shape, axes: Iterable[int]) -> Iterable[int]:
    """Returns the broadcast axes after `view`, given the shapes and the broadcast axes before."""
    match view:
        case views.Transpose(perm):
            return [perm.index(axis) for axis in axes]
        case views.Broadcast():
            added = len(new) - len(old)
            grown = (axis for axis, n in enumerate((1,) * added + old) if n == 1)
            return [*grown, *(axis + added for axis in axes)]
        case views.Reshape():  # An axis stays if it keeps its extent and the size of what follows.
            kept = {(old[axis], math.prod(old[axis:])) for axis in axes}
            return [axis for axis, n in enumerate(new) if (n, math.prod(new[axis:])) in kept]
        case _:
            return axes


@dataclass(frozen=True)
class _Cast:
    dtype: DType

    def __call__(self, array: Array) -> Array:
        return widen(array).astype(self.dtype)


class _Mapped(Blob):
    def __init__(self, function: Callable[..., Array], dtype: DType, *operands: Blob) -> None:
        super().__init__(Spec(np.broadcast_shapes(*(x.shape for x in operands)), dtype), *operands)
        self._function = function

    def _compute(self, part: Part) -> Array:
        def read(operand: Blob) -> Array:
            pairs = zip(part[len(part) - len(operand.shape) :], operand.shape, strict=True)
            return operand.read(tuple(slice(0, 1) if n == 1 else cut for cut, n in pairs))

        with np.errstate(all="ignore"):
            return np.asarray(self._function(*map(read, self._operands)))

    def _derived_statistics(self) -> Statistics | None:
        source = self._operands[0]
        if not (
            isinstance(self._function, _Cast) and kind(source.dtype) == kind(self.dtype) == "f"
        ):
            return None
        # Rounding keeps the order, so the ends stay the ends, unless they overflow.
        before = source.statistics
        with np.errstate(all="ignore"):
            after = Statistics.of(self._function(np.array(before[:2], source.dtype)))
        if not (before.is_finite and after.is_finite):
            return None
        return after._replace(is_whole=before.is_whole or all(map(_holds_integers, self._scan())))

    @property
    def _settings(self) -> Hashable:
        return self._function


class _Joined(Blob):
    def __init__(self, blobs: Sequence[Blob], axis: int) -> None:
        self._axis, self._edges = axis, [0, *accumulate(blob.shape[axis] for blob in blobs)]
        shape, dtype = blobs[0].spec
        super().__init__(Spec((*shape[:axis], self._edges[-1], *shape[axis + 1 :]), dtype), *blobs)

    def _compute(self, part: Part) -> Array:
        axis, pieces = self._axis, list[Array]()
        for blob, edge in zip(self._operands, self._edges, strict=False):
            ends = (part[axis].start, part[axis].stop)
            cut = slice(*(min(max(end - edge, 0), blob.shape[axis]) for end in ends))
            pieces.append(blob.read((*part[:axis], cut, *part[axis + 1 :])))
        return np.concatenate(pieces, axis)

    def _derived_statistics(self) -> Statistics | None:
        lows, highs, finite, whole = zip(
            *(x.statistics for x in self._operands if x.size), strict=True
        )
        return Statistics(min(lows), max(highs), True, all(whole)) if all(finite) else None

    @property
    def _settings(self) -> Hashable:
        return self._axis
