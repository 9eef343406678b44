"""Codes of a few bits: constants that are stored packed, and the rules for Pack and Unpack."""

import math
from typing import NamedTuple

import numpy as np

from ...codelets.bits import CODES, codes_per_byte, pack_codes
from ...dialects.base import require
from ...dialects.ipu import Tensor, UnpackOp
from ...target.dtypes import FLOAT32, INT32, INT64, UINT8, UINT32, Array, DType
from .registry import RuleContext, rule

_MAX_PADDING = 1 / 16
"""The share by which rows may grow when they are padded to whole bytes."""


def _unpack_bytes(x: Tensor, codes: str) -> Tensor:
    """The float32 values of the `codes` that are packed along the last axis of the bytes `x`."""
    values = x.builder.op(UnpackOp, x, codes=codes)
    return values.reshape(*x.shape[:-1], math.prod(values.shape[-2:]))


def unpacked(x: Tensor, along: int | None = None) -> Tensor:
    """`x`, or for a constant of a type under 8 bits, its values, unpacked on the tiles.

    The codes are packed `along` that axis if it suits, and else along the last one that does.
    """
    if (codes := x.dtype.name) not in CODES:
        return x
    array, count = x.constant, codes_per_byte(codes)
    assert array is not None
    if x.size < 2:
        return x.builder.constant(array, FLOAT32)
    suitable = [axis for axis, n in enumerate(x.shape) if -n % count <= n * _MAX_PADDING]
    axis = max(suitable, key=lambda a: (a == along, a), default=int(np.argmax(x.shape)))
    rows, extent = np.moveaxis(array, axis, -1), x.shape[axis]
    padding = np.zeros((*rows.shape[:-1], -extent % count), rows.dtype)
    data = pack_codes(np.concatenate([rows, padding], -1))
    # Stored flat, so that `ipu-cse` finds the same bytes for readers that see other shapes.
    stored = x.builder.constant(data.reshape(-1)).reshape(*data.shape)
    return _unpack_bytes(stored, codes)[..., :extent].moveaxis(-1, axis)


class _Grouping(NamedTuple):
    """How codes are packed: `size` of them are the digits of a number in `radix`, lowest first."""

    radix: int
    size: int

    @property
    def bits(self) -> int:
        return (self.radix**self.size - 1).bit_length()

    @property
    def dtype(self) -> DType:
        return UINT32 if self.bits <= 32 else INT64

    @property
    def place_values(self) -> Array:
        return np.array([self.radix**place for place in range(self.size)], self.dtype)


def _grouping(bits: int, radix: int, group_size: int) -> _Grouping:
    if bits:
        require(1 <= bits <= 8 and not radix and not group_size, "bits must be 1 to 8, and alone")
        return _Grouping(2**bits, 1)
    valid = 2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63
    require(valid, "give bits, or a radix of 2 to 256 whose power of group_size is under 2**63")
    return _Grouping(radix, group_size)


def _in_rows(x: Tensor, rows: int, length: int) -> Tensor:
    """`x` with its last axis cut or padded with zeros, and reshaped to `[rows, length]`."""
    fitted = x.builder.pad(x, [0], [rows * length - x.shape[-1]])
    return fitted.reshape(*x.shape[:-1], rows, length)


def _regroup(fields: Tensor, width: int, new_width: int, count: int) -> Tensor:
    """Reads the last axis as a stream of bits, and cuts that into `count` new fields."""
    unit = math.gcd(width, new_width)
    shifts, new_shifts = (np.arange(0, n, unit, dtype=fields.dtype) for n in (width, new_width))
    pieces = (fields[..., None] >> shifts) & (2**unit - 1)
    stream = pieces.reshape(*fields.shape[:-1], -1)
    return (_in_rows(stream, count, new_shifts.size) << new_shifts).sum(-1)


def _checked(codes: Tensor, radix: int) -> Tensor:
    """The codes as uint8, through a table, so that one that is too large is an error."""
    table = codes.builder.constant(np.arange(radix), np.uint8)
    return codes.builder.gather(table, codes.astype(INT32))


@rule("Pack")
def pack(
    x: Tensor,
    *,
    axis: int,
    output_type: int = 0,
    bits: int = 0,
    radix: int = 0,
    group_size: int = 0,
    site: RuleContext,
) -> Tensor:
    group, (shape, word) = _grouping(bits, radix, group_size), site.result
    codes = _checked(x.moveaxis(axis, -1), group.radix).astype(group.dtype)
    digits = _in_rows(codes, -(-codes.shape[-1] // group.size), group.size)
    words = _regroup(
        (digits * group.place_values).sum(-1), group.bits, 8 * word.itemsize, shape[axis]
    )
    return words.astype(word).moveaxis(-1, axis)


@rule("Unpack", constants=["count"])
def unpack(
    x: Tensor, count: Array, *, axis: int, bits: int = 0, radix: int = 0, group_size: int = 0
) -> Tensor:
    group, length, word_bits = (
        _grouping(bits, radix, group_size),
        count.item(),
        8 * x.dtype.itemsize,
    )
    words, groups = x.moveaxis(axis, -1).astype(group.dtype), -(-length // group.size)
    needed = -(-groups * group.bits // word_bits)
    require(words.shape[-1] == needed, f"{length} codes take {needed} words, not {words.shape[-1]}")
    if word_bits == 8 and (name := f"uint{bits}") in CODES:
        values = _unpack_bytes(x.moveaxis(axis, -1).astype(UINT8), name)
        return values[..., :length].moveaxis(-1, axis).astype(UINT8)
    digits = _regroup(words, word_bits, group.bits, groups)[..., None]
    if group.size > 1:
        # The highest digit is not reduced, so that a group which is too large shows in it.
        moduli = np.array([group.radix] * (group.size - 1) + [2 * group.radix], group.dtype)
        digits = digits / group.place_values % moduli
    if group.radix**group.size < 2**group.bits:
        digits = _checked(digits, group.radix)
    codes = digits.astype(np.uint8).reshape(*words.shape[:-1], -1)
    return codes[..., :length].moveaxis(-1, axis)
