"""onnxruntime's ops on weights that are quantised in blocks, to a few bits each.

Each is spelled as if it widened its whole weight. `ipu-sink-widening` narrows that to what is read.
"""

import numpy as np

from ...dialects.base import require
from ...errors import UnsupportedError
from ...target.dtypes import FLOAT32, UINT8, kind
from ..builder import Builder, Value, plus
from .table import contrib_op


def _check_format(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"the attribute 'bits' must be 2, 4 or 8, not {bits}")
    is_power = block_size >= 16 and block_size & (block_size - 1) == 0
    require(is_power, f"block_size must be a power of 2 from 16 up, not {block_size}")


def _shape(x: Value) -> list[int]:
    return [x.size(axis) for axis in range(x.rank)]


def _shaped(name: str, x: Value, *shape: int) -> Value:
    """The input `name` with `shape`. Older files store it flat."""
    found = _shape(x)
    require(np.prod(found) == np.prod(shape), f"{name} should be {list(shape)}, not {found}")
    return x if found == list(shape) else x.reshape(*shape)


def _unpacked(b: Builder, x: Value, bits: int, count: int, axis: int = -1) -> Value:
    """The first `count` codes along `axis` of the bytes `x`, as uint8."""
    require(x.dtype == UINT8, f"packed codes must be uint8, not {x.dtype}")
    return x if bits == 8 else b.op("Unpack", x, b.constant(count), axis=axis, bits=bits)


@contrib_op("MatMulNBits", "A B scales zero_points? g_idx? bias?", only={"weight_prepacked": 0})
def packed_matmul(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """`accuracy_level` only allows A to be rounded, which it is not."""
    _check_format(bits, block_size)
    require(min(k, n) > 0, f"K and N must be positive, not {k} and {n}")
    require(x.rank and x.has_shape(*[None] * (x.rank - 1), k), f"A must end in an axis of K = {k}")
    require(bias is None or bias.has_shape(n), f"the bias must have N = {n} elements")
    if 0 in _shape(packed):  # an adapter that is left out
        shape = b.ints(*map(x.extent, range(x.rank - 1)), n)
        return plus(b.op("Expand", b.constant(0, x.dtype), shape), bias)
    blocks = -(-k // block_size)
    packed = _shaped("B", packed, n, blocks, block_size * bits // 8)
    codes = _unpacked(b, packed, bits, block_size).cast(FLOAT32)
    if zeros is not None and kind(zeros.dtype) != "f":
        zeros = _shaped("zero_points", zeros, n, -(-blocks * bits // 8))
        zeros = _unpacked(b, zeros, bits, blocks)
    if groups is not None:
        require(groups.rank == 1 and groups.size(0) >= k, f"g_idx must have K = {k} elements")
        codes, groups = codes.reshape(n, -1).slice(1, 0, k), groups.slice(0, 0, k)

    def per_code(name: str, parameter: Value) -> Value:
        parameter = _shaped(name, parameter, n, blocks).cast(FLOAT32)
        if groups is None:
            return parameter.unsqueeze(2)
        return b.op("Gather", parameter, groups, axis=1)

    steps = codes - (2 ** (bits - 1) if zeros is None else per_code("zero_points", zeros))
    weights = (steps * per_code("scales", scales)).cast(x.dtype).reshape(n, -1).slice(1, 0, k)
    return plus(b.op("MatMul", x, weights.transpose(1, 0)), bias)


@contrib_op("GatherBlockQuantized", "data indices scales zero_points?", "output")
def packed_gather(
    b: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Unlike a Gather, it gives zeros for an index that is out of range."""
    rank, dtype = data.rank, scales.dtype
    for axis in (gather_axis, quantize_axis):
        require(-rank <= axis < rank, f"axis {axis} is out of range for data of rank {rank}")
    axis, along = quantize_axis % rank, gather_axis % rank
    if kind(data.dtype) == "f":
        require(zeros is None, "float codes take no zero points")
        block_size, shape = block_size or data.size(axis), _shape(data)
        shape[axis] = -(-shape[axis] // block_size)
        scales = b.op("Expand", scales, b.ints(*shape))
    else:
        _check_format(bits, block_size)
    if data.dtype == UINT8:
        require(bits == 8 or axis == rank - 1, "packed bytes must be quantised along the last axis")
        data = _unpacked(b, data, bits, data.size(-1) * 8 // bits)
        if zeros is None:
            zeros = b.op("Expand", b.constant(2 ** (bits - 1), UINT8), b.ints(*_shape(scales)))
        else:
            zeros = _unpacked(b, zeros, bits, scales.size(axis))
    table = b.op("DequantizeLinear", data, scales.widen(), zeros, axis=axis, block_size=block_size)
    valid = (indices >= -data.size(along)) & (indices < data.size(along))
    rows = b.op("Gather", table, valid.where(indices, 0), axis=along).cast(dtype)
    return valid.unsqueeze(*range(along + 1 - rank, 0)).where(rows, 0)
