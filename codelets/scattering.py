"""The vertices of a scatter whose indices are divided among copies of the table.

The copies are partial results, `[partial I, G, A, R, D]`, with the axes of `MultiSlice`. One vertex
starts them, another combines each tile's share of the indices into them, and a `Reduce` joins them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..target import Target
from ..target.dtypes import INT32, Array, DType, Shape
from .base import Codelet, Field, Partial, Signature, Site, expect, register
from .combiners import UFUNCS, Combiner, identity
from .indexing import MultiUpdate, slicing_cycles, updating_cycles

RUN = 128
"""How many indices are sorted together for `MultiUpdateSorted`."""
_INDICES = Field(INT32, ("g", "i"))


def _copies(dtype: DType) -> Field:
    return Field(dtype, (Partial("i"), "g", "a", "r", "d"))


def _counting(indices: Array) -> Array:
    """Returns the number of each index in its tile's list."""
    return np.arange(indices.shape[-1], dtype=INT32)


def _own_rows(site: Site, indices: Array) -> Array:
    """Returns `indices`, counted from the first row that their tile holds."""
    return indices - site.origin(0, 3)[..., None, None]


@register
@dataclass(frozen=True)
class Fill(Codelet):
    """Fills copies of a table with the identity of `combiner`."""

    NAME = "popops::Fill"
    TEMPLATE = ("combiner", "dtype")
    ONLY_MOVES = True
    CODE_BYTES = 250
    WORD_CYCLES: ClassVar[float] = 0.5
    """The cycles for each four bytes."""

    combiner: Combiner
    dtype: DType

    def __post_init__(self) -> None:
        expect(self.combiner in UFUNCS, f"the combiner must be one of {', '.join(UFUNCS)}")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return Signature((), (_copies(self.dtype),), combiner=self.combiner)

    def run(self, site: Site, *operands: Array) -> Array:
        return np.full(site.shapes[0], identity(self.combiner, self.dtype), self.dtype)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return int(self.estimate(math.prod(results[0])))

    def estimate(self, elements: Any) -> Any:
        """Returns the cycles for a number of elements, or for an array of such numbers."""
        return 138 + self.WORD_CYCLES * elements * self.dtype.itemsize / 4


@register
@dataclass(frozen=True)
class StartTable(Fill):
    """The `Fill` with which a scatter-add or one of its kind begins.

    It bears all that a measured scatter-add takes however few its indices are. That is far more
    than a fill needs, and the measurements do not say what the rest is spent on.
    """

    NAME = "popops::StartTable"
    WORD_CYCLES: ClassVar[float] = 4.5


@register
@dataclass(frozen=True)
class MultiUpdateOp(Codelet):
    """As `MultiUpdate`, into copies of the table that may be of a wider type than the updates."""

    NAME = "popops::MultiUpdateOp"
    TEMPLATE = ("combiner", "source", "dtype")
    WIDENS = True

    combiner: Combiner
    source: DType
    dtype: DType
    parts: int = 1
    """As in `MultiSlice`."""

    def __post_init__(self) -> None:
        expect(self.combiner in UFUNCS, f"the combiner must be one of {', '.join(UFUNCS)}")
        expect(self.parts > 0, "parts must be positive")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        table, updates = _copies(self.dtype), Field(self.source, ("g", "a", "i", "d"))
        return Signature((table, _INDICES, updates), (table,), combiner=self.combiner)

    def padding(self, operand: int) -> float | None:
        return -1 if operand == 1 else None

    def run(self, site: Site, *operands: Array) -> Array:
        table, indices, *rest = operands
        return self._update(table.copy(), _own_rows(site, indices), *rest)

    def overwriter(self, operand: int) -> Callable[..., Array] | None:
        return self._update if operand == 0 else None

    def _update(self, table: Array, rows: Array, *rest: Array) -> Array:
        combiner: Any = self.combiner
        MultiUpdate(combiner, self.dtype).update(table[..., 0, :, :, :, :], rows, *rest)
        return table

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        groups, outer, count, width = operands[2]
        return int(self.estimate(target, groups, outer, count, width, self.parts))

    def estimate(
        self, target: Target, groups: Any, outer: Any, count: Any, width: Any, parts: Any
    ) -> Any:
        """Returns the cycles for a block of updates, whose extents are numbers or arrays."""
        return MultiUpdate("add", self.dtype).estimate(target, groups, outer, count, width, parts)


@register
@dataclass(frozen=True)
class MultiUpdateSorted(MultiUpdateOp):
    """`MultiUpdateOp` for indices that are sorted in runs of `RUN`, so that a tile finds its own.

    The updates are not sorted. A fourth operand says where in its run each index stood.
    """

    NAME = "popops::MultiUpdateSorted"

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        plain = super().signature(shapes)
        return Signature((*plain.operands, _INDICES), plain.results, combiner=self.combiner)

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        expect(blocks[1][-1] % RUN == 0, f"a tile must hold whole runs of {RUN} indices")

    def padding(self, operand: int) -> float | None:
        return 0 if operand == 3 else super().padding(operand)

    def _update(self, table: Array, rows: Array, *rest: Array) -> Array:
        updates, order = rest
        places = order + _counting(order) // RUN * RUN
        unsorted = np.full_like(rows, -1)
        np.put_along_axis(unsorted, places, rows, -1)
        return super()._update(table, unsorted, updates)

    def estimate(
        self, target: Target, groups: Any, outer: Any, count: Any, width: Any, parts: Any
    ) -> Any:
        """The workers share the binary searches, and each reads the indices that they find."""
        searches = -(-groups * count // (RUN * target.workers))
        held = -(-groups * count // parts)
        searching = target.workers * searches * (29 + 20 * math.ceil(math.log2(RUN)))
        return searching + updating_cycles(target, self.dtype, held, held * outer, width)


@register
@dataclass(frozen=True)
class LastUpdate(Codelet):
    """Notes, in each row of copies of a table, the number of the last index that names the row."""

    NAME = "popops::LastUpdate"

    parts: int = 1
    """As in `MultiSlice`."""

    def __post_init__(self) -> None:
        expect(self.parts > 0, "parts must be positive")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return Signature((_copies(INT32), _INDICES), (_copies(INT32),), combiner="max")

    def padding(self, operand: int) -> float | None:
        return -1 if operand == 1 else None

    def run(self, site: Site, *operands: Array) -> Array:
        table, indices = operands[0].copy(), operands[1]
        numbers = site.origin(1, 1)[..., None, None] + _counting(indices)
        numbers = np.broadcast_to(numbers.astype(INT32), indices.shape)[..., None, :, None]
        MultiUpdate("replace", INT32).update(
            table[..., 0, :, :, :, :], _own_rows(site, indices), numbers
        )
        return table

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return int(slicing_cycles(target, INT32, math.prod(operands[1]), 1, self.parts))
