"""Elementwise vertices that draw a random number for each element, and never store it."""

import math
from dataclasses import dataclass

import numpy as np

from ..target.dtypes import BY_IR_NAME, FLOAT32, Array, DType, float_info, kind, widen
from .base import Site, expect, register
from .bits import SEED, uniform_at
from .elementwise import Cast, Elementwise, Map

_EXPONENT = 0x7F800000
_BY_DIGITS = {10: BY_IR_NAME["f16"], 7: BY_IR_NAME["bf16"]}


@dataclass(frozen=True)
class Reordering:
    """A reshape of a tensor, then a flip of some axes, and then a transposition."""

    shape: tuple[int, ...]
    flipped: tuple[int, ...] = ()
    perm: tuple[int, ...] = ()

    def apply(self, x: Array) -> Array:
        x = np.flip(x, self.flipped) if (x := x.reshape(self.shape)).ndim else x
        return x.transpose(self.perm) if self.perm else x


@dataclass(frozen=True)
class Draws:
    """Which of the numbers from a seed each element of a variable takes."""

    order: tuple[Reordering, ...]
    """What makes the variable of the tensor. An element draws by its place in the tensor, so that
    the result does not depend on the layout."""
    salt: int = 0

    def __post_init__(self) -> None:
        expect(self.order, "the order needs at least the tensor's shape")

    def uniform(self, site: Site, seed: Array) -> Array:
        """Returns a number in [0, 1) for each element of the result's blocks."""
        return uniform_at(seed + SEED.type(self.salt), self.places(site))

    def places(self, site: Site) -> Array:
        """Returns the flat index in the tensor of each element of the result's blocks."""
        places, block = np.arange(math.prod(self.order[0].shape)), site.shapes[0]
        for step in self.order:
            places = step.apply(places)
        if places.shape == block:
            return places
        grids = np.indices(block, sparse=True)
        origins = (site.origin(-1, n)[(..., *[None] * len(block))] for n in range(len(block)))
        positions = zip(origins, grids, places.shape, strict=True)
        return places[tuple(np.minimum(first + at, extent - 1) for first, at, extent in positions)]


@register
@dataclass(frozen=True)
class StochasticCast(Elementwise):
    """Rounds each float32 to a neighbour in a narrower type, by chances that are right on average.

    The second operand is a seed. It stands in for the state of the tile's own generator, which
    rounds at no cost.
    """

    NAME = "popops::StochasticCast"
    TEMPLATE = ("dtype",)

    dtype: DType
    draws: Draws
    digits: int
    """The bits of the fraction that remain: 10 for float16, and 7 for bfloat16."""

    @classmethod
    def to(cls, dtype: DType, draws: Draws) -> "StochasticCast":
        expect(kind(dtype) == "f", f"cannot round to {dtype}")
        return cls(dtype, draws, float_info(dtype).nmant)

    def __post_init__(self) -> None:
        expect(self.digits in _BY_DIGITS, "the digits must be 10 or 7")
        expect(self.dtype in (_BY_DIGITS[self.digits], FLOAT32), "the digits are of another type")

    @property
    def operand_dtypes(self) -> tuple[DType, ...]:
        return FLOAT32, SEED

    @property
    def result_dtype(self) -> DType:
        return self.dtype

    @property
    def element_cycles(self) -> float:
        return Cast(FLOAT32, self.dtype).element_cycles

    @property
    def start_cycles(self) -> int:
        return Cast(FLOAT32, self.dtype).start_cycles

    def run(self, site: Site, *operands: Array) -> Array:
        (x, seed), info = operands, float_info(_BY_DIGITS[self.digits])
        chance = self.draws.uniform(site, seed)
        power = (x.view(np.int32) & _EXPONENT).view(FLOAT32)
        greatest = 2.0 ** math.floor(math.log2(info.max))
        gap = np.clip(power, float(info.smallest_normal), greatest) * np.float32(info.eps)
        below = np.floor(gaps := x / gap)
        return np.asarray(np.where(chance < gaps - below, below + 1, below) * gap, self.dtype)


@register
@dataclass(frozen=True)
class Dropout(Elementwise):
    """Multiplies each element by 0 with the chance `ratio`, and else by `scale`.

    The second operand is a seed. A tile masks a vector by chance in one instruction, so this costs
    as a product of two operands does.
    """

    NAME = "poprand::Dropout"
    TEMPLATE = ("dtype",)

    dtype: DType
    draws: Draws
    ratio: float
    scale: float

    @property
    def operand_dtypes(self) -> tuple[DType, ...]:
        return self.dtype, SEED

    @property
    def result_dtype(self) -> DType:
        return self.dtype

    @property
    def element_cycles(self) -> float:
        return Map("mul", self.dtype).element_cycles

    @property
    def start_cycles(self) -> int:
        return Map("mul", self.dtype).start_cycles

    def run(self, site: Site, *operands: Array) -> Array:
        is_kept = self.draws.uniform(site, operands[1]) >= np.float32(self.ratio)
        return np.asarray(widen(operands[0]) * (is_kept * np.float32(self.scale)), self.dtype)
