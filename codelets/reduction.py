"""Vertices that combine many elements: reductions, pools, and the norms of whole rows.

The cycle formulas of `Reduce` and `Pool` follow the estimators in Graphcore's PopLibs.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..target import Target
from ..target.dtypes import FLOAT16, FLOAT32, Array, DType, Shape, widen
from .base import (
    Codelet,
    Field,
    Partial,
    Signature,
    Site,
    Slide,
    expect,
    labels,
    register,
    row_signature,
    stream_cycles,
    vector_width,
)
from .combiners import UFUNCS, Combiner, combine, identity
from .elementwise import Map
from .window import Window

_RUN_SETUP_CYCLES = 430
"""What a reduction along runs takes beyond PopLibs' estimate: an mk1 sums one float in 704."""


def _start_cycles(target: Target) -> int:
    """Returns the cycles to start a reduction and its workers."""
    return 50 + 17 * target.workers


def column_sum_cycles(target: Target, dtype: DType, depth: Any, columns: Any) -> Any:
    """Returns the cycles to combine `depth` rows of `columns` elements: numbers or arrays."""
    rounds = -(-columns // (2 * target.workers * vector_width(target, dtype)))
    return 153 + target.workers * (2 * depth + 9) * rounds


def _run_sum_cycles(target: Target, dtype: DType, depth: int, runs: int, setup: int) -> int:
    """Returns the cycles to combine each of `runs` runs of `depth` elements.

    A worker takes two instructions for a vector. With few runs, the workers may share each, and a
    second pass then joins their results. Each pass costs `setup` more.
    """

    def one_pass(length: int) -> int:
        vectors = -(-length // vector_width(target, dtype))
        rounds = -(-runs // target.workers)
        return setup + target.workers * rounds * (12 + 2 * vectors)

    sharing = max(target.workers // max(runs, 1), 1)
    restart = target.launch_cycles + _start_cycles(target) if setup else 0
    shared = one_pass(-(-depth // sharing)) + restart + one_pass(sharing)
    return _start_cycles(target) + min(one_pass(depth), shared)


@register
@dataclass(frozen=True)
class Reduce(Codelet):
    """Reduces each tile's block along `axes`. It can read partials."""

    NAME = "popops::Reduce"
    TEMPLATE = ("combiner", "source", "dtype")
    WIDENS = True

    combiner: Combiner
    source: DType
    dtype: DType
    axes: Shape
    """The reduced axes. They count from the end, as the body sees grid axes in front."""

    @property
    def is_exact(self) -> bool:
        return self.combiner in ("max", "min", "merge") and self.source == self.dtype

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(len(shapes) == 1, "expected one operand")
        expect(self.combiner != "summary", "only FinishRows joins summaries")
        rank = len(shapes[0])
        expect(all(-rank <= axis < 0 for axis in self.axes), f"axes must be from {-rank} to -1")
        names = labels(rank)
        result = tuple(Partial(n) if i - rank in self.axes else n for i, n in enumerate(names))
        fields = (Field(self.source, names),), (Field(self.dtype, result),)
        return Signature(*fields, combiner=self.combiner)

    def padding(self, operand: int) -> float:
        return identity(self.combiner, self.source)

    def passes_through(self, shapes: Sequence[Shape]) -> bool:
        return self.source == self.dtype and all(shapes[0][axis] == 1 for axis in self.axes)

    def run(self, site: Site, *operands: Array) -> Array:
        (x,) = operands
        if all(x.shape[axis] == 1 for axis in self.axes):
            return x.astype(self.dtype)
        return combine(self.combiner, x, self.axes).astype(self.dtype, copy=False)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return self.pass_cycles(target, operands[0], _RUN_SETUP_CYCLES)

    def pass_cycles(self, target: Target, block: Shape, setup: int = 0) -> int:
        """Returns the cycles to reduce `block`, by default as a part of another vertex's work."""
        depth = math.prod(block[axis] for axis in self.axes)
        outputs = math.prod(n for axis, n in enumerate(block, -len(block)) if axis not in self.axes)
        innermost = next((axis for axis in range(-1, -len(block) - 1, -1) if block[axis] > 1), -1)
        if innermost not in self.axes:
            return column_sum_cycles(target, self.source, depth, outputs)
        return _run_sum_cycles(target, self.source, depth, outputs, setup)


@register
@dataclass(frozen=True)
class Extremes(Codelet):
    """Takes the minimum of one float32 block and the maximum of another, along `axes`."""

    NAME = "popops::Extremes"

    axes: Shape
    """As in `Reduce`."""

    @property
    def _halves(self) -> tuple[Reduce, Reduce]:
        return Reduce("min", FLOAT32, FLOAT32, self.axes), Reduce(
            "max", FLOAT32, FLOAT32, self.axes
        )

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(len(shapes) == 2, "expected two operands")
        half = self._halves[0].signature(shapes[:1])
        return Signature(half.operands * 2, half.results * 2, combiner="extremes")

    def padding(self, operand: int) -> float:
        return self._halves[operand].padding(0)

    def run(self, site: Site, *operands: Array) -> tuple[Array, ...]:
        return tuple(half.run(site, x) for half, x in zip(self._halves, operands, strict=True))

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Each half costs what it does alone, but the vertex starts once."""
        low, high = self._halves
        again = high.pass_cycles(target, operands[0]) - _start_cycles(target)
        return low.cycles(target, operands, results) + again


@register
@dataclass(frozen=True)
class Pool(Codelet):
    """Takes the maximum or the sum of each window of `[N, *field, C]`."""

    NAME = "popnn::Pool"
    TEMPLATE = ("combiner", "dtype")
    WIDENS = True

    combiner: Combiner
    dtype: DType
    window: Window

    def __post_init__(self) -> None:
        expect(self.combiner in ("max", "add"), "a pool's combiner must be max or add")

    @property
    def is_exact(self) -> bool:
        return self.combiner in ("max", "min", "merge")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        field = labels(self.window.rank, "f")
        slides = map(Slide, field, self.window.spans, self.window.strides)
        operand = Field(self.dtype, ("n", *slides, "c"))
        return Signature((operand,), (Field(self.dtype, ("n", *field, "c")),))

    def run(self, site: Site, *operands: Array) -> Array:
        x, window, ufunc = widen(operands[0]), self.window, UFUNCS[self.combiner]
        # A box is separable, so one axis at a time costs the sum of its sides, not their product.
        for axis, outputs in enumerate(site.shapes[0][1:-1]):
            stride, inner = window.strides[axis], (slice(None),) * (window.rank - axis)
            starts = range(0, window.spans[axis], window.dilations[axis])
            taps = [x[..., s : s + (outputs - 1) * stride + 1 : stride, *inner] for s in starts]
            x = ufunc(taps[0], taps[1]) if len(taps) > 1 else taps[0].copy("K")
            for tap in taps[2:]:
                ufunc(x, tap, out=x)
        return x.astype(self.dtype, copy=False)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return int(self.estimate(target, math.prod(results[0][:-1]), results[0][-1]))

    def estimate(self, target: Target, positions: Any, channels: Any) -> Any:
        """Returns the cycles for `positions` outputs of `channels` each: numbers or arrays."""
        vectors = -(-channels // vector_width(target, self.dtype))
        work = -(-positions * vectors // target.workers)
        return 13 + target.workers * (45 + work + math.prod(self.window.kernel) * (30 + 3 * work))


_SHORT_ROW = 4096


def _row_maxima(x: Array, axis: int) -> Array:
    """Returns the maxima along `axis`, which keeps extent 1.

    On many contiguous rows, numpy finds their positions several times faster than their values.
    """
    if x.size and x.strides[axis] == x.itemsize:
        return np.take_along_axis(x, x.argmax(axis, keepdims=True), axis)
    return x.max(axis, keepdims=True, initial=-np.inf)


def _row_sums(x: Array, axis: int) -> Array:
    """Returns the sums along `axis`, which keeps extent 1.

    numpy's pairwise sum is slow on many short rows, and on those a plain sum is as accurate.
    """
    if x.shape[axis] > _SHORT_ROW:
        return x.sum(axis, keepdims=True)
    return np.expand_dims(np.einsum("...i->...", np.moveaxis(x, axis, -1)), axis)


GUARD_PASSES = ("is_nan", "where")
"""What a guarded softmax computes for each row, besides what a plain one does."""


def cleared_rows(y: Array, sums: Array) -> Array:
    """Returns `y` with zeros in the rows whose sum is NaN."""
    is_lost = np.isnan(sums)
    return np.where(is_lost, 0, y) if is_lost.any() else y


@dataclass(frozen=True)
class RowCodelet(Codelet):
    """A codelet that maps each row, which a tile holds whole, to a new row."""

    TEMPLATE = ("dtype",)
    WIDENS = True
    ELEMENT_CYCLES: ClassVar[tuple[float, float]]
    """The cycles for one element of float32, and of float16."""

    dtype: DType
    axis: int
    """The axis along which the rows run, counted from the end."""

    @property
    def can_overflow(self) -> bool:
        return False

    @abstractmethod
    def map_rows(self, x: Array) -> Array:
        """Returns the new rows. Narrow floats arrive as float32."""

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return row_signature(shapes, self.dtype, self.axis)

    def run(self, site: Site, *operands: Array) -> Array:
        return self.map_rows(widen(operands[0])).astype(self.dtype, copy=False)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        rows = math.prod(results[0]) // max(results[0][self.axis], 1)
        fixed = 400 + 60 * target.workers * math.ceil(rows / target.workers)
        each = self.ELEMENT_CYCLES[self.dtype == FLOAT16]
        return stream_cycles(target, results[0], self.dtype, each, fixed)


@register
@dataclass(frozen=True)
class Softmax(RowCodelet):
    """exp(x) / sum(exp(x)) for each row, which a tile holds whole."""

    NAME = "popnn::Softmax"
    CODE_BYTES = 1600
    ELEMENT_CYCLES = (6, 2.5)  # max, subtract, exp, sum and scale

    guarded: bool = False
    """Whether a row whose sum is NaN, as when it is masked throughout, gives zeros."""

    def map_rows(self, x: Array) -> Array:
        y = x - _row_maxima(x, self.axis)
        np.exp(y, out=y)
        sums = _row_sums(y, self.axis)
        y /= sums  # a product with the reciprocal could miss an exact 1
        return cleared_rows(y, sums) if self.guarded else y

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        rows = math.prod(results[0]) // max(results[0][self.axis], 1)
        each = sum(Map(function, FLOAT32).element_cycles for function in GUARD_PASSES)
        guard = stream_cycles(target, (rows,), FLOAT32, each, 0) if self.guarded else 0
        return super().cycles(target, operands, results) + guard


@register
@dataclass(frozen=True)
class Normalise(RowCodelet):
    """(x - mean) / sqrt(variance + epsilon) for each row, which a tile holds whole."""

    NAME = "popnn::Normalise"
    CODE_BYTES = 2000
    ELEMENT_CYCLES = (3, 1.5)  # sum, subtract, sum of squares and scale

    epsilon: float

    def map_rows(self, x: Array) -> Array:
        count = x.shape[self.axis]
        y = x - _row_sums(x, self.axis) / count
        variance = _row_sums(np.square(y), self.axis) / count
        y /= np.sqrt(variance + self.epsilon)
        return y


@register
@dataclass(frozen=True)
class RmsNormalise(RowCodelet):
    """x / sqrt(mean(x * x) + epsilon) for each row, which a tile holds whole."""

    NAME = "popnn::RmsNormalise"
    CODE_BYTES = 2000
    ELEMENT_CYCLES = (1.5, 0.75)  # the last two of the four passes of `Normalise`

    epsilon: float

    def map_rows(self, x: Array) -> Array:
        return x / np.sqrt(_row_sums(np.square(x), self.axis) / x.shape[self.axis] + self.epsilon)
