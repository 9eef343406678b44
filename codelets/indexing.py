"""Vertices that read or write at indices which are known only at run time.

The cycle formulas of the slicing vertices follow the estimators in Graphcore's PopLibs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..target import Target
from ..target.dtypes import INT32, Array, DType, Shape, widen
from .base import (
    Codelet,
    Field,
    Partial,
    Signature,
    Site,
    expect,
    labels,
    register,
    stream_cycles,
    vector_width,
)
from .combiners import UFUNCS, Updater
from .elementwise import broadcast_signature


@register
@dataclass(frozen=True)
class ResolveIndices(Codelet):
    """Converts indices, where -1 is the last, to int32 positions in `range(extent)`.

    An index out of range stops the run. If `lenient`, it gives -1, and so does a negative one.
    """

    NAME = "popops::ResolveIndices"
    TEMPLATE = ("source",)

    source: DType
    extent: int
    lenient: bool = False
    clears_sign: bool = False
    """Whether each index first loses its sign bit, which puts -1 and its like out of range."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return broadcast_signature(shapes, [self.source], INT32)

    def padding(self, operand: int) -> float:
        return 0

    def run(self, site: Site, *operands: Array) -> Array:
        return self.resolve(operands[0])

    def resolve(self, indices: Array) -> Array:
        """Returns the positions for `indices`. It is the body, without a `Site`."""
        given = indices
        if self.clears_sign:
            indices = np.asarray(given & np.iinfo(given.dtype).max)
        valid = (indices < self.extent) & (indices >= (0 if self.lenient else -self.extent))
        positions = indices.astype(INT32)
        if self.lenient:
            return np.where(valid, positions, INT32.type(-1))
        if not valid.all():
            wrong = given[~valid].flat[0]
            raise IndexError(f"index {wrong} is out of range for an axis of {self.extent} elements")
        return np.where(positions < 0, positions + self.extent, positions)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return stream_cycles(target, results[0], self.source, 12, 167)


_RESOLVING_CYCLES = 3
"""What a gather's vertex adds for each index that it resolves: two comparisons and an addition."""
_GATHER_VECTOR_CYCLES = 5
"""A worker's cycles for each vector that a gather copies, as measured. PopLibs estimates 2."""


def _indices(resolves: ResolveIndices | None) -> Field:
    return Field(resolves.source if resolves else INT32, ("g", "i"))


def slicing_cycles(
    target: Target, dtype: DType, slices: Any, width: Any, parts: Any = 1, vector_cycles: int = 2
) -> Any:
    """Returns the cycles to copy `slices` rows of `width` elements, given as numbers or arrays.

    The workers share the rows. The tile holds one in `parts` of them, and skips the others.
    """
    each = -(-slices // target.workers)
    copied, vectors = -(-each // parts), -(-width // vector_width(target, dtype))
    return target.workers * (30 + copied * (19 + vector_cycles * vectors) + 8 * (each - copied))


def updating_cycles(target: Target, dtype: DType, indices: Any, slices: Any, width: Any) -> Any:
    """Returns the cycles to read `indices`, and combine `slices` rows of `width` into a table.

    So that no two workers write one row, they divide the rows, and each reads all the indices.
    """
    return 5 * target.workers * indices + slicing_cycles(target, dtype, slices, 2 * width)


@register
@dataclass(frozen=True)
class MultiSlice(Codelet):
    """Gathers rows `[G, I]` of a table `[G, A, R, D]`, giving `[partial R, G, A, I, D]`.

    G counts the groups, each with its own I indices. R counts the rows, and A and D are the axes
    before and after them. The rows that a tile does not hold are zeros, so `PickRows` or a merging
    `Reduce` can join the partials.
    """

    NAME = "popops::MultiSlice"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True

    dtype: DType
    parts: int = 1
    """For the estimate: the tile holds the rows of one in so many indices."""
    resolves: ResolveIndices | None = None
    """What the vertex first does to each index, unless they are positions already."""

    def __post_init__(self) -> None:
        expect(self.parts > 0, "parts must be positive")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        operands = Field(self.dtype, ("g", "a", "r", "d")), _indices(self.resolves)
        result = Field(self.dtype, (Partial("r"), "g", "a", "i", "d"))
        return Signature(operands, (result,), combiner="merge")

    def padding(self, operand: int) -> float | None:
        return 0 if operand == 1 else None

    def run(self, site: Site, *operands: Array) -> Array:
        table, indices = operands
        indices = self.resolves.resolve(indices) if self.resolves else indices
        rows = indices - site.origin(0, 2)[..., None, None]
        absent = (rows < 0) | (rows >= table.shape[-2])
        rows[absent] = 0
        outer = [axis[..., None] for axis in np.indices(rows.shape[:-1], sparse=True)]
        taken = np.swapaxes(table, -3, -2)[(*outer, rows)]
        taken.view(f"u{taken.itemsize}")[absent] = 0
        return np.swapaxes(taken, -3, -2)[..., None, :, :, :, :]

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        *outer, width = results[0]
        resolving = _RESOLVING_CYCLES * math.prod(operands[1]) if self.resolves else 0
        return resolving + int(self.estimate(target, math.prod(outer), width, self.parts))

    def estimate(self, target: Target, slices: Any, width: Any, parts: Any = 1) -> Any:
        """Returns the cycles for `slices` rows of `width` elements, given as numbers or arrays."""
        return slicing_cycles(target, self.dtype, slices, width, parts, _GATHER_VECTOR_CYCLES)


@register
@dataclass(frozen=True)
class PickRows(Codelet):
    """The second stage of a gather: takes each row from the partial of the tile that held it.

    The operands are the partials of a `MultiSlice`, and its indices. A negative one gives zeros.
    """

    NAME = "popops::PickRows"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True
    FIXED_CYCLES: ClassVar[int] = 900
    """What the quicker measured gathers in two stages take beyond their steps and copies."""

    dtype: DType
    rows: int
    """How many rows of the table each tile of the first stage holds."""
    resolves: ResolveIndices | None = None
    """As in `MultiSlice`."""

    def __post_init__(self) -> None:
        expect(self.rows > 0, "rows must be positive")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        operands = Field(self.dtype, ("r", "g", "a", "i", "d")), _indices(self.resolves)
        (result,) = MultiSlice(self.dtype).signature(shapes).results
        return Signature(operands, (result,), whole=frozenset("r"), combiner="merge")

    def passes_through(self, shapes: Sequence[Shape]) -> bool:
        return shapes[0][0] == 1

    def padding(self, operand: int) -> float | None:
        return 0 if operand == 1 else None

    def run(self, site: Site, *operands: Array) -> Array:
        partials, indices = operands
        indices = self.resolves.resolve(indices) if self.resolves else indices
        owners = np.clip(indices // self.rows, 0, partials.shape[-5] - 1)
        return np.take_along_axis(partials, owners[..., None, :, None, :, None], -5)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        copying = MultiSlice(self.dtype, 1, self.resolves).cycles(target, operands, results)
        return self.FIXED_CYCLES + copying


@register
@dataclass(frozen=True)
class MultiUpdate(Codelet):
    """Combines updates `[G, A, I, D]` into rows `[G, I]` of a table `[G, A, R, D]`.

    The operands are the table, the rows and the updates. A tile skips the rows that it lacks.
    """

    NAME = "popops::MultiUpdate"
    TEMPLATE = ("combiner", "dtype")

    combiner: Updater
    dtype: DType
    parts: int = 1
    """As in `MultiSlice`."""

    def __post_init__(self) -> None:
        expect(self.parts > 0, "parts must be positive")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        table, indices = MultiSlice(self.dtype).signature(shapes).operands
        return Signature((table, indices, Field(self.dtype, ("g", "a", "i", "d"))), (table,))

    def padding(self, operand: int) -> float | None:
        return -1 if operand == 1 else None

    def run(self, site: Site, *operands: Array) -> Array:
        table, indices, updates = operands
        return self.update(table.copy(), indices - site.origin(0, 2)[..., None, None], updates)

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        return self.update if operand == 0 else None

    def update(self, table: Array, rows: Array, updates: Array) -> Array:
        """Overwrites `table`, and returns it. The `rows` count from its first."""
        held = np.nonzero((rows >= 0) & (rows < table.shape[-2]))
        if not held[0].size:
            return table
        # A stable sort brings the updates of one row together, in the order of their indices.
        places = np.ravel_multi_index((*held[:-1], rows[held]), (*rows.shape[:-1], table.shape[-2]))
        order = np.argsort(places, kind="stable")
        firsts = np.flatnonzero(np.diff(places[order], prepend=-1))
        lasts = tuple(axis[order[np.append(firsts[1:], len(order)) - 1]] for axis in held)
        by_row, updates = np.swapaxes(table, -3, -2), np.swapaxes(updates, -3, -2)
        where = (*lasts[:-1], rows[lasts])
        if self.combiner == "replace":
            by_row[where] = updates[lasts]
            return table
        ufunc, terms = UFUNCS[self.combiner], widen(updates[tuple(axis[order] for axis in held)])
        if len(firsts) < len(order):
            terms = ufunc.reduceat(terms, firsts, 0, terms.dtype)
        by_row[where] = ufunc(widen(by_row[where]), terms).astype(self.dtype, copy=False)
        return table

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        groups, outer, count, width = operands[2]
        return int(self.estimate(target, groups, outer, count, width, self.parts))

    def estimate(
        self, target: Target, groups: Any, outer: Any, count: Any, width: Any, parts: Any
    ) -> Any:
        """Returns the cycles for a block of updates, whose extents are numbers or arrays."""
        if self.combiner == "replace":
            return slicing_cycles(target, self.dtype, groups * outer * count, width, parts)
        held = -(-groups * count // parts)
        return updating_cycles(target, self.dtype, groups * count, held * outer, width)


@register
@dataclass(frozen=True)
class UpdateAlong(Codelet):
    """Replaces rows of a table along any axis. Operands: the table, the rows and the updates.

    It is `MultiUpdate` for a table that lies as a matrix product reads it. The indices have the
    shape of the updates, or an extent of 1 where they are all alike.
    """

    NAME = "popops::UpdateAlong"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True

    dtype: DType
    axis: int
    """The axis of the rows, counted from the end."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(len(shapes) == 3 and -len(shapes[0]) <= self.axis < 0, "there is no such axis")
        each = broadcast_signature(shapes[1:], [INT32, self.dtype], self.dtype)
        expect(each.operands[1] == each.results[0], "the updates cannot be broadcast")
        names = list(each.results[0].indices)
        names[self.axis] = "r"
        table = Field(self.dtype, tuple(names))
        return Signature((table, *each.operands), (table,))

    def padding(self, operand: int) -> float | None:
        return -1 if operand == 1 else None

    def run(self, site: Site, *operands: Array) -> Array:
        table, indices, updates = operands
        rank = len(site.shapes[0])
        first = site.origin(0, rank + self.axis)[..., *[None] * rank]
        return self._update(table.copy(), indices - first, updates)

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        return self._update if operand == 0 else None

    def _update(self, table: Array, rows: Array, updates: Array) -> Array:
        rows = np.broadcast_to(rows, updates.shape)
        held = np.nonzero((rows >= 0) & (rows < table.shape[self.axis]))
        where = list(held)
        where[self.axis] = rows[held]
        # numpy assigns in the order of the indices, so the last of equal ones wins.
        table[tuple(where)] = updates[held]
        return table

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        width = math.prod(operands[2][len(operands[2]) + self.axis + 1 :])
        return int(slicing_cycles(target, self.dtype, math.prod(operands[2]) // width, width))


def _entry_index(index: Array, stack: Array, rank: int) -> tuple[Any, ...]:
    """Returns the index that picks each tile's entry of a stack of blocks of `rank` axes."""
    if index.size and not 0 <= index.min() <= index.max() < stack.shape[-rank - 1]:
        raise IndexError(f"index {index.max()} is out of range for {stack.shape[-rank - 1]} slices")
    return (*np.indices(index.shape, sparse=True), index)


@register
@dataclass(frozen=True)
class DynamicSlice(Codelet):
    """Takes one entry of the first axis, which each tile holds whole. Operands: stack, index."""

    NAME = "popops::DynamicSlice"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True

    dtype: DType

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(shapes and shapes[0], "the stack needs a first axis")
        names = labels(len(shapes[0]))
        operands = Field(self.dtype, names), Field(INT32, ())
        return Signature(operands, (Field(self.dtype, names[1:]),))

    def run(self, site: Site, *operands: Array) -> Array:
        stack, index = operands
        return np.array(stack[_entry_index(index, stack, len(site.shapes[0]))])

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return stream_cycles(target, results[0], self.dtype, self.dtype.itemsize / 4, 403)


@register
@dataclass(frozen=True)
class DynamicUpdate(Codelet):
    """Replaces one entry of the first axis. Operands: stack, index, new entry."""

    NAME = "popops::DynamicUpdateSlice"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True

    dtype: DType

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        sliced = DynamicSlice(self.dtype).signature(shapes)
        stack = sliced.operands[0]
        return Signature((*sliced.operands, *sliced.results), (stack,), whole=frozenset({"i0"}))

    def run(self, site: Site, *operands: Array) -> Array:
        return self._update(operands[0].copy(), *operands[1:])

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        return self._update if operand == 0 else None

    @staticmethod
    def _update(stack: Array, index: Array, entry: Array) -> Array:
        stack[_entry_index(index, stack, entry.ndim - index.ndim)] = entry
        return stack

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return DynamicSlice(self.dtype).cycles(target, operands, operands[2:])
