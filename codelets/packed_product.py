"""The vertex that multiplies by quantised weights as they are stored, widening as it goes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from ..target import Target
from ..target.dtypes import FLOAT16, FLOAT32, UINT8, Array, DType, Shape, widen
from .base import Codelet, Field, Partial, Signature, Site, expect, labels, register, vector_width
from .bits import CODES, code_values, codes_per_byte
from .conv import ConvPartial, ConvPartial1x1Out, ConvPartialHorizontalMac, Work
from .conv.amp import load_elements, max_units
from .conv.base import ceil_div

INTEGER_CODES = ("uint2", "int2", "uint4", "int4", "uint8", "int8")
"""The codes that the vertex takes."""
_LANE_BYTES = 2
_BLOCK_INSTRUCTIONS = 4
"""After a block of a dot product: read the sum, widen the scale, multiply, and add to the total."""
_PANEL_CHANNELS = 16
"""The output channels that a worker widens onto its stack at once, each 32 bytes of weights."""


def codes_in_byte(codes: str) -> int:
    """Returns how many of one of the `INTEGER_CODES` a byte holds."""
    return codes_per_byte(codes) if codes in CODES else 1


def storage_of(codes: str) -> DType:
    """Returns the type of the bytes that hold one of the `INTEGER_CODES`."""
    return UINT8 if codes in CODES else np.dtype(codes)


@register
@dataclass(frozen=True)
class PackedProduct(Codelet):
    """Multiplies `[M, B, I]` by N rows of weights in B blocks of I, giving `[partial B, M, N]`.

    The further operands are the bytes `[N, B, bytes]`, the scales `[N, B, 1]`, and zero points like
    those unless there is one `zero` for all. A weight is `(code - zero) * scale`. Every operand may
    have a first axis of groups. The sums are float32.
    """

    NAME = "poplin::PackedProduct"
    TEMPLATE = ("dtype", "codes", "scales", "engine")
    CODE_BYTES, STATE_BYTES = ConvPartial.CODE_BYTES, ConvPartial.STATE_BYTES

    dtype: DType
    codes: str
    scales: DType
    engine: bool
    """Whether it widens panels of weights to `dtype` for the matrix engine.

    Otherwise it takes dot products with the codes in registers, and scales each block's sum.
    """
    zero: int | None = None

    def __post_init__(self) -> None:
        expect(self.codes in INTEGER_CODES, f"the codes must be one of {', '.join(INTEGER_CODES)}")
        floats = {self.dtype, self.scales} <= {FLOAT16, FLOAT32}
        expect(floats, "the activations and the scales must be half or float")

    @property
    def code_bytes(self) -> int:
        """The matrix engine's loop and the six workers' panels count too."""
        return self.CODE_BYTES + self.engine * (self.CODE_BYTES + 6 * _PANEL_CHANNELS * 32)

    def signature(self, shapes: Sequence[Shape]) -> Signature:
        expect(len(shapes) > 2 and len(shapes[0]) in (3, 4), "expected operands of 3 or 4 axes")
        fills = shapes[1][-1:] and shapes[1][-1] * codes_in_byte(self.codes) == shapes[0][-1]
        expect(fills, "a block needs one code for each activation")
        g = labels(len(shapes[0]) - 3, "g")
        x = Field(self.dtype, (*g, "m", "b", "i"))
        codes = Field(storage_of(self.codes), (*g, "n", "b", "byte"))
        each = [self.scales, FLOAT32] if self.zero is None else [self.scales]
        operands = x, codes, *(Field(dtype, (*g, "n", "b", None)) for dtype in each)
        return Signature(operands, (Field(FLOAT32, (Partial("b"), *g, "m", "n")),), combiner="add")

    def padding(self, operand: int) -> float:
        return 0

    def in_float32(self) -> Self:
        return self

    def _widened(self, data: Array, scales: Array, zeros: Array | None = None) -> Array:
        """Returns the weights as float32 matrices `[..., B * I, N]`."""
        values = code_values(data, self.codes) if self.codes in CODES else data
        weights = values.astype(FLOAT32, copy=False).reshape(*data.shape[:-1], -1)
        weights -= self.zero if zeros is None else zeros
        weights *= widen(scales)
        if self.engine:
            weights = widen(weights.astype(self.dtype, copy=False))
        return weights.reshape(*data.shape[:-2], -1).swapaxes(-1, -2)

    @staticmethod
    def _multiply(site: Site, x: Array, weights: Array) -> Array:
        sums = widen(x).reshape(*x.shape[:-2], -1) @ weights
        return np.expand_dims(sums, -len(site.shapes[0]))

    def run(self, site: Site, *operands: Array) -> Array:
        return self._multiply(site, operands[0], self._widened(*operands[1:]))

    def specialise(
        self, site: Site, constants: Sequence[Array | None]
    ) -> Callable[..., Array] | None:
        known = [operand for operand in constants if operand is not None]
        if constants[0] is not None or len(known) < len(constants) - 1:
            return None
        return partial(self._multiply, site, weights=self._widened(*known))

    def macs(self, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        return math.prod(operands[0]) * operands[1][-3]

    def cycles(self, target: Target, operands: Sequence[Shape], results: Sequence[Shape]) -> int:
        *groups, rows, blocks, block = operands[0]
        work = Work(math.prod(groups), rows, (), blocks * block, operands[1][-3])
        return math.ceil(self.estimate(target, work, block))

    def estimate(self, target: Target, work: Work, block: int) -> Any:
        """Returns the tile cycles for each candidate in `work`, with `block` weights to a scale.

        It counts arithmetic instructions, beside which loads and stores are issued for free.
        """
        # Codes come out of their lanes interleaved, so the activations are put in that order.
        vectors = ceil_div(work.inputs, vector_width(target, self.dtype))
        reordering = 2 * work.groups * work.batch * vectors
        multiply = self._engine_cycles if self.engine else self._dot_cycles
        return reordering + multiply(target, work, block)

    def _decoding(self, target: Target, block: int, dtype: DType) -> float:
        """Returns the instructions that make vectors of `code - zero` in `dtype`, for one block.

        A lane of 16 bits holds several codes. All but the lowest take a shift, and all but the
        highest a mask. What is left is a subnormal half, from which the zero point is subtracted.
        """
        in_lane, is_signed = _LANE_BYTES * codes_in_byte(self.codes), self.codes.startswith("int")
        halves = ceil_div(block, vector_width(target, FLOAT16))
        flips = is_signed / in_lane  # of all the sign bits in a load at once
        casts = 0 if dtype == FLOAT16 else ceil_div(block, vector_width(target, dtype))
        return halves * (2 * (in_lane - 1) / in_lane + flips + 1) + casts + (self.zero is None)

    def _dot_cycles(self, target: Target, work: Work, block: int) -> Any:
        """Returns the cycles of the plain vertex for dot products, and of what codes add to it."""
        plain = ConvPartialHorizontalMac(self.dtype, FLOAT32)
        turned = work._replace(batch=work.outputs, outputs=work.batch)
        channels = ceil_div(work.outputs, target.workers) * target.workers
        blocks = work.groups * work.batch * channels * (work.inputs // block)
        each = self._decoding(target, block, self.dtype) + _BLOCK_INSTRUCTIONS
        return plain.estimate(target, turned) + blocks * each

    def _engine_cycles(self, target: Target, work: Work, block: int) -> Any:
        """Returns the cycles to widen each weight once, and those of the plain 1x1 vertex.

        The engine holds the activations and streams a panel, or the reverse if that is faster.
        """
        units = max_units(target, self.dtype, FLOAT32)
        plain = ConvPartial1x1Out(self.dtype, FLOAT32, units=units, load=load_elements(self.dtype))
        wide = FLOAT32 if FLOAT32 in (self.dtype, self.scales) else FLOAT16
        # Each vector is scaled. A half first gets an exponent, and a float may be rounded after.
        scaling = ceil_div(block, vector_width(target, wide)) * (1 + (self.dtype == FLOAT16))
        channels = ceil_div(work.outputs, target.workers) * target.workers
        blocks = work.groups * channels * (work.inputs // block)
        inputs = ceil_div(work.inputs, plain.grains.inputs) * plain.grains.inputs

        def passes(streamed: Any, held: Any) -> Any:
            padded = ceil_div(held, units) * units
            return plain.estimate(target, Work(work.groups, streamed, (), inputs, padded))

        panels = ceil_div(work.outputs, _PANEL_CHANNELS * target.workers)
        panel = ceil_div(work.outputs, panels)
        multiplying = panels * np.minimum(passes(panel, work.batch), passes(work.batch, panel))
        return blocks * (self._decoding(target, block, wide) + scaling) + multiplying
