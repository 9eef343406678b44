"""Rewrites sin, cos and tan of float32 as integer and polynomial arithmetic.

A worker takes over 13,000 cycles for one call of the library's routine, however the elements are
spread. This form is a fifth of the work, and holds for every float32: it follows Payne and Hanek
in multiplying the mantissa by only those bits of 1 / 2π that decide the fraction of a turn.
"""

import math

import numpy as np

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.random import BitCastOp
from ...dialects.module import target_of
from ...target.dtypes import FLOAT16, FLOAT32, INT32, INT64

_TURNS_PER_RADIAN = 0x28BE60DB9391054A_7F09D5F47D4D3770_36D8A5664F10E410_7F9458EAF7AEF158
"""The first 256 bits of 1 / 2π."""
_WORDS = [
    int(np.uint64((_TURNS_PER_RADIAN >> (23 + 64 * n)) % 2**64).astype(INT64)) for n in (3, 2, 1, 0)
]
"""The turns in the last place of 1.0, as a fraction in four words, the highest first."""
_SINE = [(-1) ** n / math.factorial(2 * n + 3) for n in range(5)]
_COSINE = [(-1) ** n / math.factorial(2 * n + 4) for n in range(4)]
"""The tails of the Taylor series, in x². They are exact to float32 for |x| < 1."""

_TEMPORARY_BYTES = 64
"""A bound on the bytes that the form keeps alive for each element."""
_MEMORY_SHARE = 0.05
"""The share of the tiles' memory that those may take."""
TRIGONOMETRY = ipu.SinOp, ipu.CosOp, ipu.TanOp


def expand_trigonometry(op: ipu.MapOp, graph: GraphBuilder) -> Tensor | None:
    """A sin, cos or tan in cheaper functions if it gains by that, or None."""
    name, x, target = op.FUNCTION.name, graph.tensor(op.operands[0]), target_of(op)
    room = _MEMORY_SHARE * target.tiles * target.data_bytes
    if x.dtype == FLOAT16 or not 0 < x.size * _TEMPORARY_BYTES <= room:
        return None
    quadrant, angle = _reduced(x.widen())
    square = angle * angle
    # Adding zero keeps the sign of sin(-0.0).
    sine = angle - (angle * square * square.polynomial(_SINE[::-1]) + 0.0)
    cosine = 1.0 - square * (0.5 - square * square.polynomial(_COSINE[::-1]))
    if name == "cos":
        quadrant = quadrant + 1
    is_even = (quadrant & 1).equal(0)
    if name == "tan":
        return (is_even.where(sine, -cosine) / is_even.where(cosine, sine)).astype(x.dtype)
    value = is_even.where(sine, cosine)
    return (quadrant & 2).equal(0).where(value, -value).astype(x.dtype)


def _reduced(x: Tensor) -> tuple[Tensor, Tensor]:
    """A number of quarter turns, modulo 4, and an angle under 1 radian, which add up to `x`."""
    turn = _fraction_of_turn(x.builder.op(BitCastOp, x, to=INT32).astype(INT64))
    quadrant = _right(turn + 2**61, 62)
    rest = turn - quadrant.map("shift_left", 62)
    # The product with π is in fixed point too, so that the angle is rounded only once.
    scale = round(math.pi * 2**29)
    radians = _right(rest, 31) * scale + _right((rest & (2**31 - 1)) * scale, 31)
    angle = radians.astype(FLOAT32) * 2.0**-61 + (x - x)  # NaN unless x is finite
    is_small = x.map("abs").map("less", 1.0)
    return is_small.where(0, quadrant.astype(INT32)), is_small.where(x, angle)


def _fraction_of_turn(bits: Tensor) -> Tensor:
    """x / 2π modulo 1, in units of 2⁻⁶⁴, from the bits of a float32 x with |x| ≥ 1."""
    sign = _right(bits, 63) | 1
    mantissa = ((bits & (2**23 - 1)) | 2**23) * sign
    exponent = _right(bits, 23) - 127
    is_low, shift = (exponent & 64).equal(0), exponent & 63
    constants = [bits.builder.constant(word, INT64) for word in _WORDS]
    words = [is_low.where(constants[n], constants[n + 1]) for n in range(3)]
    # A shift to the right copies the sign, which the mask takes off again.
    back, mask = 63 - shift, bits.builder.constant(1, INT64).map("shift_left", shift) - 1
    high, low = (
        words[n].map("shift_left", shift) | (_right(_right(words[n + 1], 1), back) & mask)
        for n in range(2)
    )
    return mantissa * high + _right(mantissa * (_right(low, 32) & (2**32 - 1)), 32)


def _right(x: Tensor, places: Tensor | int) -> Tensor:
    return x.map("shift_right", places)
