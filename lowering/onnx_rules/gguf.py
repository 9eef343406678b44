"""Decoders for GGUF's formats with blocks of 32 elements. Each takes a row of bytes a block."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...dialects.base import require
from ...dialects.ipu import BitCastOp, Tensor
from ...errors import UnsupportedOnTilesError
from ...target.dtypes import FLOAT16, FLOAT32, INT32
from .registry import RuleContext, rule

_BLOCK = 32
_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALF_POWERS = np.exp2(np.arange(-128, 128))


def _half(blocks: Tensor, at: int = 0) -> Tensor:
    """The float16 at byte `at` of each block, as float32."""
    low, high = (blocks[:, i : i + 1].astype(np.uint16) for i in (at, at + 1))
    return blocks.builder.op(BitCastOp, low | high << 8, to=FLOAT16).widen()


def _nibbles(blocks: Tensor) -> Tensor:
    """The 4-bit codes in each block's last 16 bytes: all the low halves, then all the high ones."""
    packed = blocks[:, -16:]
    return blocks.builder.concat([packed & 15, packed >> 4], 1)


def _five_bits(blocks: Tensor) -> Tensor:
    """The 5-bit codes of each block: its nibbles, with top bits from the four bytes before them."""
    top = blocks[:, -20:-16, None] >> np.arange(8, dtype=np.uint8) & 1
    return _nibbles(blocks) | top.reshape(-1, _BLOCK) << 4


def _look_up(table: ArrayLike, codes: Tensor) -> Tensor:
    return codes.builder.gather(codes.builder.constant(table, FLOAT32), codes.astype(INT32))


_FORMATS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (18, lambda b: (_nibbles(b).astype(FLOAT32) - 8) * _half(b)),
    "gguf:q4_1": (20, lambda b: _nibbles(b).astype(FLOAT32) * _half(b) + _half(b, 2)),
    "gguf:q5_0": (22, lambda b: (_five_bits(b).astype(FLOAT32) - 16) * _half(b)),
    "gguf:q5_1": (24, lambda b: _five_bits(b).astype(FLOAT32) * _half(b) + _half(b, 2)),
    "gguf:q8_0": (34, lambda b: b[:, 2:].astype(np.int8).astype(FLOAT32) * _half(b)),
    "gguf:iq4_nl": (18, lambda b: _look_up(_NON_LINEAR, _nibbles(b)) * _half(b)),
    "gguf:mxfp4": (
        17,
        lambda b: _look_up(_TWICE_FLOAT4, _nibbles(b)) * _look_up(_HALF_POWERS, b[:, :1]),
    ),
}
"""For each format, the size of a block in bytes, and its decoder."""


@rule("DequantizePacked")
def dequantise_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 0, site: RuleContext
) -> Tensor:
    if format not in _FORMATS:
        raise UnsupportedOnTilesError(f"the tiles have no decoder for the format {format!r}")
    size, decode = _FORMATS[format]
    fits = shape[-1] % _BLOCK == 0 and x.shape == (math.prod(shape) // _BLOCK * size,)
    require(fits, f"{x.size} bytes of {format} do not make a tensor of {list(shape)}")
    return decode(x.reshape(-1, size)).reshape(*shape).astype(site.result.dtype)
