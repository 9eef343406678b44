"""The vertices for convolutions with too few channels for the matrix engine, and for integers.

The cycle formulas follow the estimators in Graphcore's PopLibs. The cost of integers is assumed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...target import Target
from ...target.dtypes import FLOAT16, FLOAT32, Shape, kind
from ..base import expect, register
from .base import ConvPartial, Grains, Work, ceil_div, select, share_rows

_INTEGER_MAC_CYCLES = {4: 4, 8: 12}
"""Worker cycles for one integer multiply-accumulate, by width. There is no vector unit for it."""


@register
@dataclass(frozen=True)
class ConvPartialHorizontalMac(ConvPartial):
    """Convolves by dot products along the input channels."""

    NAME = "poplin::ConvPartialHorizontalMac"
    TEMPLATE = ("dtype", "partials", "limited")

    limited: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        expect(not self.takes_float8, "only the matrix engine takes float8")

    @property
    def grains(self) -> Grains:
        return Grains(inputs=2 if self.is_half else 1, outputs=1 if self.float_partials else 2)

    def rounding_group(self, inputs: int) -> int:
        return inputs

    def estimate(self, target: Target, work: Work) -> Any:
        if kind(self.dtype) != "f":
            fixed, dot = 112, 7 + work.inputs * _INTEGER_MAC_CYCLES[max(self.dtype.itemsize, 4)]
        else:
            fixed, start = (
                (112, 7) if not self.is_half else (119, 6) if self.float_partials else (161, 10)
            )
            lanes = max(target.vector_bytes // (2 if self.is_half else 4), 1)
            # Channels that do not fill whole vectors are loaded half a vector at a time.
            dot = start + ceil_div(work.inputs, lanes) * select(work.inputs % lanes, 2, 1)
            dot = dot * self.grains.outputs - start * (self.grains.outputs - 1)
        segments, length = share_rows(work, target.workers)
        tap = 16 - 6 * self.is_half + segments * (19 + length * (7 + dot))
        worker = 16 + math.prod(self.window.kernel) * tap
        out_groups = work.outputs // self.grains.outputs
        group = 38 + out_groups * (10 + target.workers * worker)
        return self.clearing_cycles(target, work) + fixed + work.groups * group


@register
@dataclass(frozen=True)
class ConvPartial1xNSLIC(ConvPartial):
    """Slides four taps of the innermost axis at once, over a few channels of several groups."""

    NAME = "poplin::ConvPartial1xNSLIC"
    TEMPLATE = (
        "dtype",
        "partials",
        "stride",
        "short_types",
        "width",
        "chains",
        "groups",
        "disable_sr",
    )

    stride: int = 1
    short_types: bool = True
    width: int = 4
    chains: int = 2
    groups: int = 1
    """The groups in one vector. With 1, 2, and 4 or more, a group has 4, 2 and 1 channels."""
    disable_sr: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        window = self.window
        expect(self.is_half, f"SLIC takes half, not {self.dtype}")
        expect(
            window.rank and window.dilations[-1] == 1, "SLIC needs a dense innermost kernel axis"
        )
        expect(self.stride == window.strides[-1] <= 2, "SLIC's innermost stride must be 1 or 2")
        expect(self.width == 4, f"SLIC's window is 4 taps wide, not {self.width}")
        chains = (2,) if self.float_partials else (2, 4)
        expect(self.chains in chains, f"with these partials, chains must be in {chains}")
        groups = (1, 2, 4, 8, 16) if self.chains == 4 else (1, 2, 4)
        expect(self.groups in groups, f"with {self.chains} chains, groups must be in {groups}")

    @property
    def grains(self) -> Grains:
        channels = max(4 // self.groups, 1)
        return Grains(self.groups, channels, channels)

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        expect(
            4 * self.chains <= target.conv_units, f"{target.name} has too few units for 4 chains"
        )
        super().check(target, blocks)

    def estimate(self, target: Target, work: Work) -> Any:
        channels, floats = self.grains.inputs, int(self.float_partials)
        segments, length = share_rows(work, target.workers)
        row = (length + 10 if self.stride == 1 else 2 * length + 9) * max(self.groups // 4, 1)
        worker = 17 + segments * (11 + 3 * floats + (4 // self.chains) * (row - floats))
        *outer, inner = self.window.kernel
        sub_kernels = math.prod(outer) * ceil_div(inner, self.width)
        weights = 26 + {4: 34, 2: 109, 1: 97}[channels]
        vectors = work.groups // self.groups
        calls = (work.inputs // channels) * (work.outputs // channels)
        return 18 + calls * vectors * (21 + sub_kernels * (weights + target.workers * worker))


@register
@dataclass(frozen=True)
class ConvPartialVerticalMac(ConvPartial):
    """Convolves depthwise, with another group in each lane of a vector."""

    NAME = "poplin::ConvPartialVerticalMac"
    TEMPLATE = ("dtype", "partials", "limited", "groups")

    limited: bool = True
    groups: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        expect(self.is_half, f"the vertical MAC takes half, not {self.dtype}")
        allowed = (4,) if self.float_partials else (4, 8, 16)
        expect(self.groups in allowed, f"with these partials, groups must be in {allowed}")

    @property
    def grains(self) -> Grains:
        return Grains(groups=self.groups)

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        super().check(target, blocks)
        channels = blocks[1][-2:]
        expect(
            channels == (1, 1), f"a group must have one channel in and out, not {list(channels)}"
        )

    def estimate(self, target: Target, work: Work) -> Any:
        floats = int(self.float_partials)
        *outer, taps = self.window.kernel or (1,)
        entries = ceil_div(work.positions * math.prod(outer), target.workers)
        worker = {
            4: 18 + floats + entries * (11 + 2 * floats + 2 * taps),
            8: 13 + entries * (22 + 3 * taps),
            16: 25 + 2 * entries * (22 + 3 * taps),
        }[self.groups]
        outputs = work.positions * self.groups
        clear = ceil_div(outputs * self.partials.itemsize, target.vector_bytes)
        join = (12 + 7 * floats) * ceil_div(outputs, target.workers) * target.workers / self.groups
        vector = 70 - floats + clear + target.workers * worker + join
        return 100 + floats + work.groups // self.groups * vector


@register
@dataclass(frozen=True)
class OuterProduct(ConvPartial):
    """Multiplies one input channel by a kernel of one tap, so nothing is summed.

    Each worker runs a vertex of its own.
    """

    NAME = "poplin::OuterProduct"
    TEMPLATE = ("dtype",)

    def __post_init__(self) -> None:
        expect(self.dtype in (FLOAT16, FLOAT32), f"an outer product cannot take {self.dtype}")
        expect(self.partials == self.dtype, "an outer product's result has the type of its input")
        expect(math.prod(self.window.kernel) == 1, "an outer product needs a kernel of one tap")

    @property
    def grains(self) -> Grains:
        return Grains()

    def check(self, target: Target, blocks: Sequence[Shape]) -> None:
        inputs = blocks[0][-1]
        expect(inputs == 1, f"an outer product has one input channel, not {inputs}")

    def estimate(self, target: Target, work: Work) -> Any:
        lanes, slow = (4, 2.5) if self.is_half else (2, 2)
        vectorised = (work.outputs % lanes == 0) & (work.outputs >= 3 * lanes)
        row = select(vectorised, 3 + work.outputs // lanes, 10 + slow * work.outputs)
        rows = ceil_div(work.positions * work.groups, target.workers)
        return target.workers * (36 + rows * row)
