"""The two vertices of a softmax or a norm whose rows are split over several tiles.

Each tile summarises its piece of a row in a number or two. After an exchange that gives each tile
all the summaries of its rows, it combines them and finishes its own piece.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ..target import Target
from ..target.dtypes import FLOAT32, Array, DType, Shape, widen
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
)
from .elementwise import Map
from .reduction import GUARD_PASSES, Reduce, cleared_rows

RowFunction: TypeAlias = Literal["softmax", "guarded_softmax", "normalise", "rms_normalise"]


class _Pieces(NamedTuple):
    """Pieces of rows along `axis`, and how many elements of each are not padding."""

    axis: int
    counts: Array

    def sum(self, x: Array) -> Array:
        # numpy sums pairwise, as long rows need, only along a contiguous axis.
        rows = np.ascontiguousarray(np.moveaxis(x, self.axis, -1))
        return np.expand_dims(rows.sum(-1), self.axis)

    def mean(self, x: Array) -> Array:
        return self.sum(x) / self.sum(self.counts)


def _summarise_softmax(x: Array, pieces: _Pieces) -> list[Array]:
    top = x.max(pieces.axis, keepdims=True)
    # A piece that is wholly masked adds nothing to its row.
    return [top, pieces.sum(np.exp(x - np.where(top == -np.inf, 0, top)))]


def _finish_softmax(
    x: Array, summaries: Sequence[Array], pieces: _Pieces, _: float, guarded: bool = False
) -> Array:
    tops, sums = summaries
    top = tops.max(pieces.axis, keepdims=True)
    total = pieces.sum(sums * np.exp(tops - top))
    y = np.exp(x - top) / total
    return cleared_rows(y, total) if guarded else y


def _summarise_norm(x: Array, pieces: _Pieces) -> list[Array]:
    """The sum, and the squares about the piece's own mean, which cannot cancel as raw ones do."""
    total = pieces.sum(x)
    return [total, pieces.sum(np.square((x - total / pieces.sum(pieces.counts)) * pieces.counts))]


def _finish_norm(x: Array, summaries: Sequence[Array], pieces: _Pieces, epsilon: float) -> Array:
    sums, squares = summaries
    mean = pieces.mean(sums)
    variance = pieces.mean(squares + pieces.counts * np.square(sums / pieces.counts - mean))
    return (x - mean) / np.sqrt(variance + epsilon)


def _summarise_rms(x: Array, pieces: _Pieces) -> list[Array]:
    return [pieces.sum(np.square(x))]


def _finish_rms(x: Array, summaries: Sequence[Array], pieces: _Pieces, epsilon: float) -> Array:
    return x / np.sqrt(pieces.mean(summaries[0]) + epsilon)


class _Method(NamedTuple):
    """How one row function is split, and the elementwise passes that it costs besides its sums."""

    numbers: int
    """The size of a summary. Each number takes a reduction in each of the two vertices."""
    padding: float
    summarise: Callable[[Array, _Pieces], list[Array]]
    finish: Callable[[Array, Sequence[Array], _Pieces, float], Array]
    first_passes: tuple[str, ...]
    summary_passes: tuple[str, ...]
    row_passes: tuple[str, ...]
    last_passes: tuple[str, ...]


_METHODS: dict[RowFunction, _Method] = {
    "softmax": _Method(
        2,
        -math.inf,
        _summarise_softmax,
        _finish_softmax,
        first_passes=("sub", "exp"),
        summary_passes=("sub", "exp", "mul"),
        row_passes=("reciprocal",),
        last_passes=("sub", "exp", "mul"),
    ),
    "normalise": _Method(
        2,
        0,
        _summarise_norm,
        _finish_norm,
        first_passes=("sub", "square"),
        summary_passes=("mul", "sub", "square", "mul", "add"),
        row_passes=("mul", "mul", "add", "rsqrt"),
        last_passes=("sub", "mul"),
    ),
    "rms_normalise": _Method(
        1,
        0,
        _summarise_rms,
        _finish_rms,
        first_passes=("square",),
        summary_passes=(),
        row_passes=("mul", "add", "rsqrt"),
        last_passes=("mul",),
    ),
}
_METHODS["guarded_softmax"] = _METHODS["softmax"]._replace(
    finish=partial(_finish_softmax, guarded=True),
    row_passes=(*_METHODS["softmax"].row_passes, *GUARD_PASSES),
)


def _pass_cycles(target: Target, functions: Sequence[str], block: Shape, dtype: DType) -> int:
    each = sum(Map(function, dtype).element_cycles for function in functions)
    return stream_cycles(target, block, dtype, each, 0)


@dataclass(frozen=True)
class _SplitRowCodelet(Codelet):
    TEMPLATE = ("function", "dtype")
    WIDENS = True

    function: RowFunction
    dtype: DType
    axis: int
    """The axis along which the rows run, counted from the end."""
    length: int
    """The length of a whole row."""

    @property
    def can_overflow(self) -> bool:
        return False

    @property
    def _method(self) -> _Method:
        return _METHODS[self.function]

    def _rows(self, shapes: Sequence[Shape]) -> Field:
        expect(shapes and -len(shapes[0]) <= self.axis < 0, "the axis must count from the end")
        expect(shapes[0][self.axis] == self.length, f"the rows must have {self.length} elements")
        return Field(self.dtype, labels(len(shapes[0])))

    def _summaries(self, rows: Field, pieces: str | Partial) -> Field:
        indices = list(rows.indices)
        indices[self.axis] = pieces
        return Field(FLOAT32, (*indices, "s"))

    def _along_rows(self, count: int) -> Array:
        return np.arange(count).reshape(count, *[1] * (-1 - self.axis))

    def _with_row(self, block: Shape, extent: int) -> Shape:
        return (*block[: self.axis], extent, *block[len(block) + self.axis + 1 :])

    def _reduction_cycles(self, target: Target, block: Shape, dtype: DType) -> int:
        total = Reduce("add", dtype, FLOAT32, (self.axis,))
        return self._method.numbers * total.pass_cycles(target, block)


@register
@dataclass(frozen=True)
class SummariseRows(_SplitRowCodelet):
    """Summarises each tile's piece of each row, for a softmax or a norm of the whole row."""

    NAME = "popnn::SummariseRows"
    CODE_BYTES = 1000

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        rows = self._rows(shapes)
        summaries = self._summaries(rows, Partial(labels(len(shapes[0]))[self.axis]))
        extents = {"s": self._method.numbers}
        return Signature((rows,), (summaries,), extents=extents, combiner="summary")

    def padding(self, operand: int) -> float:
        return self._method.padding

    def run(self, site: Site, *operands: Array) -> Array:
        x, rank = widen(operands[0]), len(site.tile_blocks[0])
        first = site.origin(0, rank + self.axis)[..., *[None] * rank]
        is_real = first + self._along_rows(x.shape[self.axis]) < self.length
        return np.stack(self._method.summarise(x, _Pieces(self.axis, is_real.astype(FLOAT32))), -1)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        passes = _pass_cycles(target, self._method.first_passes, operands[0], self.dtype)
        return passes + self._reduction_cycles(target, operands[0], self.dtype)


@register
@dataclass(frozen=True)
class FinishRows(_SplitRowCodelet):
    """Computes each tile's piece of a softmax or a norm, from the summaries of all the pieces."""

    NAME = "popnn::FinishRows"
    CODE_BYTES = 1000

    epsilon: float = 0.0

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        rows = self._rows(shapes)
        operands, extents = (rows, self._summaries(rows, "p")), {"s": self._method.numbers}
        return Signature(operands, (rows,), extents=extents, combiner="summary")

    def run(self, site: Site, *operands: Array) -> Array:
        x, summaries = widen(operands[0]), list(np.moveaxis(operands[1], -1, 0))
        size = x.shape[self.axis]
        starts = self._along_rows(summaries[0].shape[self.axis]) * size
        pieces = _Pieces(self.axis, np.minimum(self.length - starts, size).astype(FLOAT32))
        finished = self._method.finish(x, summaries, pieces, self.epsilon)
        return finished.astype(self.dtype, copy=False)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        method, block, pieces = self._method, operands[0], operands[1][:-1]
        return (
            self._reduction_cycles(target, pieces, FLOAT32)
            + _pass_cycles(target, method.summary_passes, pieces, FLOAT32)
            + _pass_cycles(target, method.row_passes, self._with_row(block, 1), FLOAT32)
            + _pass_cycles(target, method.last_passes, block, self.dtype)
        )
