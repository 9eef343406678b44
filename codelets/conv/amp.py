"""The two vertices of the matrix engine (AMP).

The cycle formulas follow the estimators in Graphcore's PopLibs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...target import Target
from ...target.dtypes import FLOAT16, FLOAT32, DType, Shape, is_quarter, kind
from ..base import expect, register
from .base import ConvPartial, Grains, Work, ceil_div, select, share_rows
from .strides import transformed_in_stride, transformed_out_stride, worklists


def load_elements(dtype: DType, partials: DType = FLOAT32) -> int:
    """Returns the elements in one 64-bit load. Types without hardware support count as float32."""
    return 8 if is_quarter(dtype) and partials == FLOAT16 else 4 if dtype == FLOAT16 else 2


def max_units(target: Target, dtype: DType, partials: DType) -> int:
    """Returns how many units of the matrix engine can work on these types at once."""
    if is_quarter(dtype) and partials == FLOAT16:
        return target.float8_units
    return 8 if dtype == FLOAT16 and partials != FLOAT16 else target.conv_units


def peak_macs(target: Target, dtype: DType, partials: DType) -> int:
    """Returns the most multiply-adds that a tile's matrix engine does in a cycle on these types."""
    load = load_elements(dtype, partials)
    return max_units(target, dtype, partials) * (load if load > 2 else 1)


@dataclass(frozen=True)
class AmpPartial(ConvPartial):
    """A vertex of the matrix engine, which streams its input past `units` x 32 bytes of weights."""

    TEMPLATE = ("dtype", "partials", "limited", "load128", "units", "load", "disable_sr")

    limited: bool = True
    load128: bool = True
    units: int = 8
    load: int = 2
    disable_sr: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        expect(kind(self.dtype) == "f", f"the matrix engine cannot take {self.dtype}")
        expect(self.units in (8, 16), f"it has 8 or 16 units, not {self.units}")
        load = load_elements(self.dtype, self.partials)
        expect(self.load == load, f"a load of {self.dtype} is {load} elements, not {self.load}")

    @property
    def grains(self) -> Grains:
        return Grains(inputs=4 * self.load, outputs=self.units)

    @property
    def is_narrow(self) -> bool:
        """Whether a row takes four cycles, as half and float8 do, and not the eight of float."""
        return self.load > 2

    def weight_load_cycles(self, target: Target) -> int:
        """Returns the cycles to load one set of weights into the engine."""
        return 32 * self.units // (target.vector_bytes * (2 if self.load128 else 1))

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        most = max_units(target, self.dtype, self.partials)
        expect(
            self.units <= most, f"{target.name} has {most} units for these types, not {self.units}"
        )
        super().check(target, blocks)


@register
@dataclass(frozen=True)
class ConvPartial1x1Out(AmpPartial):
    """Convolves with a kernel of one tap on the matrix engine. Its attributes are Poplar's."""

    NAME = "poplin::ConvPartial1x1Out"

    numConvGroupsM1: int | None = None
    numOutGroupsM1: int | None = None
    numInGroups: int | None = None
    transformedOutStride: int | None = None
    transformedInStride: int | None = None
    outChansPerGroup: int | None = None
    inChansPerGroup: int | None = None
    worklists: Shape = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        dense = math.prod(self.window.kernel + self.window.strides) == 1
        expect(dense, "the 1x1 vertex needs a kernel of one tap and strides of 1")

    @property
    def out_group(self) -> int:
        """The output channels in one group."""
        return self.outChansPerGroup or self.units

    def attributes(
        self,
        groups: tuple[int, int, int],
        channels: tuple[int, int],
        strides: tuple[int, int] = (1, 1),
        flip: bool = False,
    ) -> dict[str, int]:
        """Returns Poplar's attributes for these sizes, in Poplar's order.

        `groups` is (conv, in, out). `channels` and `strides` are (in, out).
        """
        conv_groups, in_groups, out_groups = groups
        (ins, outs), (in_stride, out_stride) = channels, strides
        return {
            "numConvGroupsM1": conv_groups - 1,
            "numOutGroupsM1": out_groups - 1,
            "numInGroups": in_groups,
            "transformedOutStride": transformed_out_stride(
                out_stride, outs, self.units, self.float_partials, flip
            ),
            "transformedInStride": transformed_in_stride(in_stride, ins, self.load),
            "outChansPerGroup": outs,
            "inChansPerGroup": ins,
        }

    def derive(self, target: Target, blocks: Sequence[Shape]) -> Self:
        """Returns this vertex with the attributes that follow from a tile's blocks."""
        work, ins, outs = self.work(blocks), self.grains.inputs, self.out_group
        groups = work.groups, work.inputs // ins, work.outputs // outs
        # A shard's row holds all of its input groups, so the vertex steps over the others.
        in_stride = work.inputs // ins if self.shard_ranks else 1
        row_bytes = outs * self.partials.itemsize, 32 * in_stride
        return replace(
            self,
            **self.attributes(groups, (ins, outs), (in_stride, 1)),
            worklists=worklists(work.positions, *row_bytes, target.workers),
        )

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        super().check(target, blocks)
        outs, outputs = self.out_group, self.work(blocks).outputs
        expect(
            outs > 0 and outs % self.units == 0 and outputs % outs == 0,
            f"outChansPerGroup must be a multiple of {self.units} dividing {outputs}, not {outs}",
        )
        for name, derived in vars(self.derive(target, blocks)).items():
            given = getattr(self, name)
            expect(given == derived, f"{name} must be {derived} for these operands, not {given}")

    def _worker_cycles(self, rows: Any, first: int) -> Any:
        """Returns a worker's cycles for `rows`. The `first` input group writes; the rest add."""
        if not self.is_narrow:
            q = self.units // 2
            few = (24, 47 + first * (2 + q), 46 + first * (2 + 2 * q))
            many = 46 + first * (2 + q * rows) + 8 * (rows - 3)
        elif self.float_partials or self.units == 16:
            few, many = (15 - first, 26 - first, 35 - first), 31 - first + 4 * (rows - 3)
        else:
            few = (24, 39 + 4 * first, 40 + 6 * first)
            many = 41 + first * (2 + 2 * rows) + 4 * (rows - 3)
        return select(rows < 3, np.take(few, np.minimum(rows, 2)), many)

    def _pass_cycles(self, rows: Any, workers: int, first: int) -> Any:
        # Two rows can cost more than three, so the worker with more need not be the slower.
        a, b = (self._worker_cycles(n, first) for n in (ceil_div(rows, workers), rows // workers))
        return np.maximum(workers * np.maximum(a, b), workers * np.minimum(a, b) + 14)

    def estimate(self, target: Target, work: Work) -> Any:
        workers, load = target.workers, self.weight_load_cycles(target)
        writes = int(not self.accumulates)
        first, later = (self._pass_cycles(work.positions, workers, z) for z in (writes, 0))
        in_groups, out_groups = work.inputs // self.grains.inputs, work.outputs // self.out_group
        passes = self.out_group // self.units
        c = int(self.float_partials or self.units == 16)
        retained = 6 * (7 + 3 * (work.groups * in_groups - 1)) if self.is_narrow and c else 0
        first_group = 23 + c + out_groups * (19 - c + passes * (7 + load + first))
        later_group = 16 - c + out_groups * (19 + passes * (6 + load + later))
        return 50 + retained + work.groups * (first_group + (in_groups - 1) * later_group)


@register
@dataclass(frozen=True)
class ConvPartialnx1(AmpPartial):
    """Convolves with any kernel, in one pass of the matrix engine for each tap."""

    NAME = "poplin::ConvPartialnx1"

    def estimate(self, target: Target, work: Work) -> Any:
        segments, length = share_rows(work, target.workers)
        half_partials = int(not self.float_partials)
        if self.is_narrow:
            segment = select(length <= 1, 29, 34 + 4 * np.maximum(length - 3, 0))
        else:
            segment = select(length <= 1, 33, 45 + 8 * np.maximum(length - 3, 0))
        worker = 17 + half_partials + segments * (segment - 6)
        *outer, inner = self.window.kernel or (1,)
        tap = 30 + self.weight_load_cycles(target) + target.workers * worker + 9
        kernel = math.prod(outer) * (14 + inner * tap)
        in_groups, out_groups = work.inputs // self.grains.inputs, work.outputs // self.units
        group = 17 + 23 * out_groups + in_groups * (14 + out_groups * (14 + kernel))
        return self.clearing_cycles(target, work) + 212 + 6 * half_partials + work.groups * group
