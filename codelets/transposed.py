"""Vertices that spare an exchange from transposing a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..target import Target
from ..target.dtypes import INT32, Array, DType, Shape
from .base import Codelet, Field, Partial, Signature, Site, expect, labels, register, vector_width
from .indexing import MultiSlice


@register
@dataclass(frozen=True)
class Transpose(Codelet):
    """Swaps the last axis of each tile's block with another."""

    NAME = "popops::Transpose"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True

    dtype: DType
    axis: int
    """The other axis, counted from the end."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(len(shapes) == 1, "expected one operand")
        names = labels(len(shapes[0]))
        expect(-len(names) <= self.axis < -1, f"axis must be from {-len(names)} to -2")
        swapped = list(names)
        swapped[self.axis], swapped[-1] = names[-1], names[self.axis]
        return Signature((Field(self.dtype, names),), (Field(self.dtype, tuple(swapped)),))

    def run(self, site: Site, *operands: Array) -> Array:
        return np.swapaxes(operands[0], self.axis, -1).copy()

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        (block,) = operands
        rows, columns = block[self.axis], block[-1]
        matrices = math.prod(block) // max(rows * columns, 1)
        return int(self.estimate(target, self.dtype, matrices, rows, columns))

    @staticmethod
    def estimate(target: Target, dtype: DType, matrices: Any, rows: Any, columns: Any) -> Any:
        """Returns the cycles to transpose matrices of these sizes, given as numbers or arrays.

        The workers share squares whose side is a vector. Each vector takes a load and a store.
        """
        side = vector_width(target, dtype)
        squares = matrices * -(-rows // side) * -(-columns // side)
        return 200 + target.workers * -(-squares // target.workers) * 2 * side


@register
@dataclass(frozen=True)
class MultiSliceRows(Codelet):
    """Gathers rows `[G, I]` of a table `[R, G, D]`, giving `[partial R, G, I, D]`.

    It is `MultiSlice` for a table that lies as a matrix product streams it.
    """

    NAME = "popops::MultiSliceRows"
    TEMPLATE = ("dtype",)
    ONLY_MOVES = True

    dtype: DType
    parts: int = 1
    """As in `MultiSlice`."""

    def __post_init__(self) -> None:
        expect(self.parts > 0, "parts must be positive")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        operands = Field(self.dtype, ("r", "g", "d")), Field(INT32, ("g", "i"))
        result = Field(self.dtype, (Partial("r"), "g", "i", "d"))
        return Signature(operands, (result,), combiner="merge")

    def run(self, site: Site, *operands: Array) -> Array:
        table, indices = operands
        table = np.swapaxes(table, -3, -2)[..., None, :, :]

        def first_row(field: int, axis: int) -> Array:
            return site.origin(field, 0)

        by_rows = site._replace(origin=first_row)
        return MultiSlice(self.dtype).run(by_rows, table, indices)[..., 0, :, :]

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """A `Reduce` merges its partials, so it must clear the rows that it skips."""
        clearing = (self.parts > 1) * math.prod(results[0]) // vector_width(target, self.dtype)
        return clearing + MultiSlice(self.dtype, self.parts).cycles(target, operands, results)
