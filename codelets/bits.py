"""Vertices that work on raw bits: random numbers, packed codes, and one type read as another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from ..target import Target
from ..target.dtypes import BOOL, FLOAT32, UINT8, Array, DType, Shape
from .base import Codelet, Field, Signature, Site, expect, labels, register, stream_cycles
from .elementwise import Cast, broadcast_signature

Distribution: TypeAlias = Literal["uniform", "normal"]
SEED: DType = np.dtype(np.uint64)
SEED_WORD: DType = np.dtype(np.uint32)
SEED_WORDS = 24
"""The size of a tile's generator state: four words for each of six workers."""
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
MIXING_ROUNDS, LAST_SHIFT = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)), 31
FRACTION_BITS = 24


def _mix(state: Array) -> Array:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014). It overwrites `state`."""
    for shift, multiplier in MIXING_ROUNDS:
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    state ^= state >> np.uint64(LAST_SHIFT)
    return state


def _fraction(bits: Array) -> Array:
    """Returns the top bits as a float that is uniform in [0, 1)."""
    top = (bits >> np.uint64(64 - FRACTION_BITS)).astype(np.int32)
    return top.astype(FLOAT32) * np.float32(2.0**-FRACTION_BITS)


def _outputs(seed: Array, counter: Array) -> Array:
    """Returns the outputs number `counter` of SplitMix64, started from a hash of each seed."""
    return _mix(_mix(seed[..., None] + GOLDEN_RATIO) + counter.astype(SEED) * GOLDEN_RATIO)


def uniform_at(seed: Array, places: Array) -> Array:
    """Returns the uniform numbers that `Random` draws from `seed` at these flat indices."""
    return _fraction(_outputs(seed, places[..., None] + 1))[..., 0]


def _distributed(distribution: Distribution, bits: Array) -> Array:
    if distribution == "uniform":
        return _fraction(bits)
    # Box and Muller's transform, of two fractions from one hash.
    radius = np.sqrt(-2 * np.log(1 - _fraction(bits)))
    return radius * np.cos(np.float32(2 * np.pi) * _fraction(bits << np.uint64(32)))


def _generator_cycles(target: Target, block: Shape) -> int:
    """Returns the cycles of the chip's hardware generator, for which the hash stands in."""
    return stream_cycles(target, block, FLOAT32, 1.5, 200)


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
        return _distributed(self.distribution, _outputs(operands[0], counter))

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return _generator_cycles(target, results[0])


@register
@dataclass(frozen=True)
class SeededRandom(Codelet):
    """Draws `size` numbers from each row of seed words, and also gives the words that follow."""

    NAME = "poprand::SeededRandom"
    TEMPLATE = ("distribution",)

    distribution: Distribution
    size: int

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(self.size > 0, "the size must be positive")
        words = Field(SEED_WORD, ("tile", "word"))
        extents = {"i": self.size, "word": SEED_WORDS}
        return Signature((words,), (Field(FLOAT32, ("tile", "i")), words), extents=extents)

    def run(self, site: Site, *operands: Array) -> tuple[Array, Array]:
        seed = np.zeros(operands[0].shape[:-1], SEED)
        for word in np.moveaxis(operands[0], -1, 0):
            seed = _mix(seed + GOLDEN_RATIO + word)
        bits = _outputs(seed, np.arange(SEED_WORDS + self.size))
        drawn = _distributed(self.distribution, bits[..., SEED_WORDS:])
        return drawn, bits[..., :SEED_WORDS].astype(SEED_WORD)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return _generator_cycles(target, results[0])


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


_FLOAT4 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
CODES: dict[str, Sequence[float]] = {
    "uint2": range(4),
    "int2": (0, 1, -2, -1),
    "uint4": range(16),
    "int4": (*range(8), *range(-8, 0)),
    "float4_e2m1fn": (*_FLOAT4, *(-value for value in _FLOAT4)),
}
"""The types that are stored several to a byte, by their names in numpy, and each code's value."""


def _bits(codes: str) -> int:
    return (len(CODES[codes]) - 1).bit_length()


def codes_per_byte(codes: str) -> int:
    """Returns how many elements of one of the `CODES` a byte holds."""
    return 8 // _bits(codes)


def pack_codes(array: Array) -> Array:
    """Returns the bytes that hold an array of one of the `CODES`, whose last axis fills them."""
    bits, count = _bits(array.dtype.name), codes_per_byte(array.dtype.name)
    fields = array.view(UINT8) & (2**bits - 1)
    return reduce(np.bitwise_or, (fields[..., n::count] << n * bits for n in range(count)))


def code_values(data: Array, codes: str) -> Array:
    """Returns the float32 values of the `codes` in each byte, along a new last axis."""
    values = np.array(CODES[codes], FLOAT32)
    fields = np.arange(256)[:, None] >> np.arange(0, 8, _bits(codes))
    return values[fields % values.size].take(data, axis=0)


@register
@dataclass(frozen=True)
class Unpack(Codelet):
    """Gives the values of the codes in each byte, lowest bits first, along a new last axis."""

    NAME = "popops::Unpack"
    TEMPLATE = ("codes",)

    codes: str

    def __post_init__(self) -> None:
        expect(self.codes in CODES, f"the codes must be one of {', '.join(CODES)}")

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(len(shapes) == 1, "expected one operand")
        names, extents = labels(len(shapes[0])), {"code": codes_per_byte(self.codes)}
        result = Field(FLOAT32, (*names, "code"))
        return Signature((Field(UINT8, names),), (result,), extents=extents)

    def run(self, site: Site, *operands: Array) -> Array:
        return code_values(operands[0], self.codes)

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        """Returns the cycles of a cast from integers, and one more to shift and mask each code."""
        cast = Cast(UINT8, FLOAT32).cycles(target, results, results)
        return cast + stream_cycles(target, results[0], FLOAT32, 1, 0)
