"""Recipes for the codes and the scales of a weight that is quantised in blocks."""

import math
from collections.abc import Hashable

import ml_dtypes
import numpy as np

from ..codelets.bits import pack_codes
from ..target.dtypes import FLOAT16, FLOAT32, UINT8, Array, DType
from .blobs import Blob, Part
from .types import Spec

BLOCK = 32
"""How many weights share a scale."""
_BLOCKS_AT_ONCE = 4096


def quantised(weights: Blob, bits: int) -> tuple[Blob, Blob]:
    """Returns the codes `[..., blocks, bytes]` and the scales `[..., blocks, 1]` of the last axis.

    A weight is about `(code - 2 ** (bits - 1)) * scale`. Zeros fill up the last block.
    """
    return _Quantised(weights, bits, UINT8), _Quantised(weights, bits, _scale_dtype(weights))


def _scale_dtype(weights: Blob) -> DType:
    return FLOAT16 if weights.dtype == FLOAT16 else FLOAT32


class _Quantised(Blob):
    """The codes of `weights` if `dtype` is uint8, and else their scales."""

    def __init__(self, weights: Blob, bits: int, dtype: DType) -> None:
        *rows, length = weights.shape
        width = BLOCK * bits // 8 if dtype == UINT8 else 1
        super().__init__(Spec((*rows, math.ceil(length / BLOCK), width), dtype), weights)
        self._weights, self._bits = weights, bits

    def _compute(self, part: Part) -> Array:
        *rows, blocks, within = part
        start, stop = blocks.start * BLOCK, blocks.stop * BLOCK
        weights = self._weights.read((*rows, slice(start, min(stop, self._weights.shape[-1]))))
        if missing := stop - start - weights.shape[-1]:
            weights = np.pad(weights, [*[(0, 0)] * len(rows), (0, missing)])
        flat = weights.reshape(-1, BLOCK)
        pieces = np.array_split(flat, len(flat) // _BLOCKS_AT_ONCE + 1)
        encoded = np.concatenate([self._encode(piece.astype(FLOAT32)) for piece in pieces])
        shape = (*weights.shape[:-1], blocks.stop - blocks.start, self.shape[-1])
        return encoded.reshape(shape)[..., within]

    def _encode(self, blocks: Array) -> Array:
        # The largest weight takes the lowest code, as that side of zero has one code more.
        zero = 2 ** (self._bits - 1)
        largest = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1)
        scales = (largest / -zero).astype(_scale_dtype(self._weights))
        if self.dtype != UINT8:
            return scales
        steps = np.rint(blocks / np.where(scales == 0, 1, scales).astype(FLOAT32))
        codes = np.clip(steps + zero, 0, 2 * zero - 1).astype(UINT8)
        return codes if self._bits == 8 else pack_codes(codes.view(ml_dtypes.uint4))

    @property
    def _settings(self) -> Hashable:
        return self._bits
