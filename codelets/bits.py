"""Vertices that work on raw bits: random numbers, and one type read as another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ..target import Target
from ..target.dtypes import BOOL, FLOAT32, Array, DType, Shape
from .base import Codelet, Field, Signature, Site, expect, register, stream_cycles
from .elementwise import broadcast_signature

Distribution: TypeAlias = Literal["uniform", "normal"]
SEED: DType = np.dtype(np.uint64)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_FRACTION_BITS = 24


def _mix(state: Array) -> Array:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014). It overwrites `state`."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    state ^= state >> np.uint64(31)
    return state


def _fraction(bits: Array) -> Array:
    """Returns the top bits as a float that is uniform in [0, 1)."""
    top = (bits >> np.uint64(64 - _FRACTION_BITS)).astype(np.int32)
    return top.astype(FLOAT32) * np.float32(2.0**-_FRACTION_BITS)


@register
@dataclass(frozen=True)
class Random(Codelet):
    """Fills a vector with uniform or normal random numbers.

    Element i comes from output i of SplitMix64, started from a hash of the seed. The operands are
    the seed, and a vector that only lends the result its layout and its storage.
    """

    NAME = "poprand::Random"
    TEMPLATE = ("distribution",)

    distribution: Distribution

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        vector = Field(FLOAT32, ("i",))
        return Signature((Field(SEED, ()), vector), (vector,))

    def run(self, site: Site, *operands: Array) -> Array:
        counter = site.origin(1, 0)[..., None] + np.arange(1, site.shapes[0][0] + 1)
        start = _mix(operands[0][..., None] + _GOLDEN_RATIO)
        bits = _mix(start + counter.astype(SEED) * _GOLDEN_RATIO)
        if self.distribution == "uniform":
            return _fraction(bits)
        # Box and Muller's transform, of two fractions from one hash.
        radius = np.sqrt(-2 * np.log(1 - _fraction(bits)))
        return radius * np.cos(np.float32(2 * np.pi) * _fraction(bits << np.uint64(32)))

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Returns the cycles of the chip's hardware generator, for which the hash stands in."""
        return stream_cycles(target, results[0], FLOAT32, 1.5, 200)


def reinterpret(x: Array, dtype: DType) -> Array:
    """Returns a copy of the bits of `x` as `dtype`. Bools become 0 or 1, as numpy requires."""
    return np.asarray(x.view(np.uint8) != 0) if dtype == BOOL else np.array(x.view(dtype))


@register
@dataclass(frozen=True)
class BitCast(Codelet):
    """Reinterprets the bits of each element as another type of the same size."""

    NAME = "popops::BitCast"
    TEMPLATE = ("source", "dtype")

    source: DType
    dtype: DType

    def __post_init__(self) -> None:
        expect(self.source.itemsize == self.dtype.itemsize, "the types must have one size")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        return broadcast_signature(shapes, [self.source], self.dtype)

    def run(self, site: Site, *operands: Array) -> Array:
        return reinterpret(operands[0], self.dtype)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return stream_cycles(target, results[0], self.dtype, self.dtype.itemsize / 8, 122)
