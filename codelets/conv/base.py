"""The signature and the body that all convolution vertices share.

They differ in what they accept and in what they cost. In shapes, N is the batch, the field is the
spatial axes, G counts the groups, and C and O are a group's input and output channels. A matrix
product is a convolution with no field.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from ...target import Target
from ...target.dtypes import FLOAT16, FLOAT32, Array, DType, Shape, is_quarter, kind, widen
from ..base import Codelet, Field, Partial, Signature, Site, Slide, expect, labels
from ..window import Window
from .arithmetic import accumulate_in_half, convolve

MAX_LOG2_SCALE = 64


class Work(NamedTuple):
    """The sizes of one tile's share of a convolution.

    Each is a number, or an array of them when the planner estimates many candidates at once.
    """

    groups: Any
    batch: Any
    field: tuple[Any, ...]
    inputs: Any
    outputs: Any

    @property
    def positions(self) -> Any:
        """The output positions, over the batch and the field."""
        return math.prod(self.field, start=self.batch)

    @property
    def width(self) -> Any:
        """The length of one row of the output, along the innermost axis."""
        return self.field[-1] if self.field else self.batch


class Grains(NamedTuple):
    """The numbers that a tile's groups, input channels and output channels must be multiples of."""

    groups: int = 1
    inputs: int = 1
    outputs: int = 1


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """`np.where`, for formulas that take numbers and arrays alike."""
    return cast(Any, np.where(condition, if_true, if_false))


def share_rows(work: Work, workers: int) -> tuple[Any, Any]:
    """Returns how many row segments the busiest worker takes, and the length of each."""
    rows = work.positions // work.width
    cuts = np.maximum(workers // rows, 1)
    segments = ceil_div(rows * cuts, workers)
    # A row may straddle two workers, so that all get the same number of positions.
    straddled = (rows * cuts) % workers != 0
    length = select(straddled, work.positions / workers / (segments + 1), work.width / cuts)
    return segments + straddled, np.ceil(length * (segments + straddled)) / (segments + straddled)


@dataclass(frozen=True)
class ConvPartial(Codelet):
    """A vertex that convolves a tile's input channels, and leaves partial sums.

    `[N, *field, G, C]` and `[G, *kernel, C, O]` give `[partial C, N, *field, G, O]`.

    With `shard_ranks`, `[G, N, C]` and `[G, O, C]` give `[G, N, O]`: a product for each shard of
    data that was placed by hand. A shard of rank 1 has no N, or no O.
    """

    CODE_BYTES, STATE_BYTES = 1600, 36

    dtype: DType
    partials: DType
    window: Window = field(default=Window(), kw_only=True)
    shard_ranks: Shape = field(default=(), kw_only=True)
    accumulates: bool = field(default=False, kw_only=True)
    """A product of shards adds to its third operand, which holds the partials so far."""
    log2_scale: int = field(default=0, kw_only=True)
    """Each product of float8 operands is multiplied by two to this power."""

    def __post_init__(self) -> None:
        expect(self.takes_float8 or not self.log2_scale, "only products of float8 have a scale")
        expect(abs(self.log2_scale) <= MAX_LOG2_SCALE, "log2_scale is out of range")
        expect(self.shard_ranks or not self.accumulates, "only a product of shards accumulates")
        if ranks := self.shard_ranks:
            expect(len(ranks) == 2 and set(ranks) <= {1, 2}, "shard_ranks must be two of 1 and 2")
            expect(not self.window.rank, "a product of shards has no window")
        if self.partials not in self.partials_for(self.dtype):
            expect(False, f"{self.dtype} cannot have {self.partials} partials")

    @staticmethod
    def partials_for(dtype: DType) -> tuple[DType, ...]:
        """Returns the types in which products of `dtype` can be summed."""
        if kind(dtype) != "f":
            return (dtype,)
        return (FLOAT32, FLOAT16) if dtype == FLOAT16 or is_quarter(dtype) else (FLOAT32,)

    @property
    def is_half(self) -> bool:
        return self.dtype == FLOAT16

    @property
    def takes_float8(self) -> bool:
        """Whether the hardware multiplies float8. With float32 partials, it is widened first."""
        return is_quarter(self.dtype) and not self.float_partials

    @property
    def float_partials(self) -> bool:
        return self.partials != FLOAT16

    @property
    @abstractmethod
    def grains(self) -> Grains:
        """The multiples in which this vertex takes groups and channels."""

    @abstractmethod
    def estimate(self, target: Target, work: Work) -> Any:
        """Returns the tile cycles for each candidate in `work`."""

    def rounding_group(self, inputs: int) -> int:
        """Returns how many of a tile's `inputs` channels are summed before half partials round."""
        return self.grains.inputs

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        if self.shard_ranks:
            n, o = ("n",) * (self.shard_ranks[0] - 1), ("o",) * (self.shard_ranks[1] - 1)
            shards = Field(self.dtype, ("g", *n, "c")), Field(self.dtype, ("g", *o, "c"))
            sums = (Field(self.partials, ("g", *n, *o)),)
            return Signature(shards + sums * self.accumulates, sums)
        window = self.window
        out, taps = labels(window.rank, "f"), labels(window.rank, "k")
        x = Field(self.dtype, ("n", *map(Slide, out, window.spans, window.strides), "g", "c"))
        weights = Field(self.dtype, ("g", *taps, "c", "o"))
        result = Field(self.partials, (Partial("c"), "n", *out, "g", "o"))
        extents = dict(zip(taps, window.kernel, strict=True))
        return Signature((x, weights), (result,), extents=extents, combiner="add")

    def work(self, blocks: Sequence[Shape]) -> Work:
        """Returns the work of a tile that holds these blocks of the operands."""
        if self.shard_ranks:
            (groups, *rows, inputs), (_, *columns, _) = blocks[:2]
            return Work(groups, math.prod(rows), (), inputs, math.prod(columns))
        (batch, *extents, groups, inputs), outputs = blocks[0], blocks[1][-1]
        return Work(groups, batch, self.window.output_field(tuple(extents)), inputs, outputs)

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        work = self.work(blocks)
        names = ("groups", "input channels", "output channels")
        held = (work.groups, work.inputs, work.outputs)
        for name, count, grain in zip(names, held, self.grains, strict=True):
            expect(
                count % grain == 0, f"a tile's {name} must be a multiple of {grain}, not {count}"
            )

    def padding(self, operand: int) -> float:
        return 0

    def in_float32(self) -> Codelet | None:
        return self if self.float_partials else None

    def specialise(
        self, site: Site, constants: Sequence[Array | None]
    ) -> Callable[..., Array] | None:
        x, weights, *_ = constants
        if x is not None or weights is None or self.shard_ranks:
            return None
        dense = np.ascontiguousarray(widen(weights))

        def run(x: Array) -> Array:
            return self.run(site, x, dense)

        return run

    def run(self, site: Site, *operands: Array) -> Array:
        if self.shard_ranks:
            return self.multiply_shards(*operands)
        x, weights = operands
        parts, _, *out, _, _ = site.shapes[0]
        rank = len(site.shapes[0])
        if self.float_partials:
            return np.expand_dims(self._sums(x, weights, tuple(out), x.shape[-1]), -rank)
        held = site.tile_blocks[0][-1]
        cuts = [slice(part * held, (part + 1) * held) for part in range(parts)]
        sums = [self._sums(x[..., cut], weights[..., cut, :], tuple(out), held) for cut in cuts]
        return np.stack(sums, -rank)

    def multiply_shards(self, lhs: Array, rhs: Array, start: Array | None = None) -> Array:
        """Returns the products under `shard_ranks`, added to the partials `start` if given.

        Axes before the shards' own are batch axes.
        """
        lead = lhs.shape[: -self.shard_ranks[0]]
        rows, columns, inputs = lhs.shape[len(lead) : -1], rhs.shape[len(lead) : -1], lhs.shape[-1]
        x = lhs.reshape(*lead, math.prod(rows), 1, inputs)
        weights = rhs.reshape(*lead, 1, math.prod(columns), inputs).swapaxes(-1, -2)
        return self._sums(x, weights, (), inputs, start).reshape((*lead, *rows, *columns))

    def _sums(
        self, x: Array, weights: Array, field: Shape, held: int, start: Array | None = None
    ) -> Array:
        """Returns the convolution, rounded as on tiles that each hold `held` input channels."""
        if self.float_partials:
            sums = convolve(x, weights, self.window, field)
            return sums if start is None else np.add(sums, start.reshape(sums.shape), out=sums)
        if self.log2_scale:
            weights = np.ldexp(widen(weights), self.log2_scale)
        return accumulate_in_half(x, weights, self.window, field, self.rounding_group(held), start)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return math.ceil(self.estimate(target, self.work(operands)))

    def macs(self, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        if self.shard_ranks:
            return math.prod(results[0]) * operands[0][-1]
        return math.prod(results[0][1:]) * math.prod(operands[1][1:-1])

    def clearing_cycles(self, target: Target, work: Work) -> Any:
        """Returns the cycles to zero the partials, for a vertex that only ever adds to them."""
        if self.accumulates:
            return 0
        grain = self.grains.outputs
        per_round = target.workers * max(target.vector_bytes // self.partials.itemsize, 1)
        rounds = ceil_div(work.positions * grain, per_round)
        return target.workers * work.groups * (work.outputs // grain) * (5 + rounds)
