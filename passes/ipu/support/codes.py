"""Finds the float32 values that hold quantised codes, and builds them in float16."""

import numpy as np
from xdsl.ir import SSAValue

from ....analysis.graph.ranges import MAX_HALF_INTEGER
from ....codelets.bits import CODES
from ....dialects import ipu
from ....dialects.ipu import Tensor
from ....dialects.ipu.constants import MAX_NEGLIGIBLE_ELEMENTS
from ....dialects.types import spec_of
from ....target.dtypes import FLOAT16, Array, finite_range, kind

_MAX_DEPTH = 8


def is_codes(value: SSAValue) -> bool:
    """Whether `value` holds only integers that float16 holds too, as do all the steps to it."""
    return _magnitude(value, _MAX_DEPTH) <= MAX_HALF_INTEGER


def _magnitude(value: SSAValue, depth: int) -> float:
    """A bound on the integers in `value`, or infinity if it may hold anything else."""
    match op := value.owner:
        case ipu.ConstantOp() if op.value.array.size <= MAX_NEGLIGIBLE_ELEMENTS:
            return _largest_integer(op.value.array)
        case ipu.UnpackOp():
            return _largest_integer(np.array(CODES[op.codes.data]))
        case ipu.CastOp() if kind(dtype := spec_of(op.input).dtype) in "iu":
            return max(abs(float(limit)) for limit in finite_range(dtype))
        case ipu.ViewOp() if depth:
            return _magnitude(op.input, depth - 1)
        case ipu.PadOp() if depth:
            return max(_magnitude(op.operands[0], depth - 1), _largest_integer(op.fill.array))
        case ipu.AddOp() | ipu.SubOp() if depth:
            return sum(_magnitude(x, depth - 1) for x in op.operands)
        case _:
            return np.inf


def _largest_integer(array: Array) -> float:
    return float(np.abs(array).max(initial=0)) if (array == np.rint(array)).all() else np.inf


def _is_run_time_scalar(x: Tensor) -> bool:
    return x.size == 1 and x.constant is None


def in_half(codes: Tensor) -> Tensor:
    """`codes`, of which `is_codes` holds, computed in float16 from the start."""
    graph = codes.builder
    match op := codes.value.owner:
        case ipu.ConstantOp():
            return graph.constant(op.value.array.astype(FLOAT16))
        case ipu.CastOp():
            return graph.tensor(op.input).astype(FLOAT16)
        case ipu.SubOp() if _is_run_time_scalar(graph.tensor(op.operands[1])):
            return codes.astype(FLOAT16)  # its quantiser has this zero point in float32 already
        case ipu.ViewOp() | ipu.PadOp() | ipu.AddOp() | ipu.SubOp():
            fill = {"fill": op.fill.array.astype(FLOAT16)} if isinstance(op, ipu.PadOp) else {}
            operands = (in_half(graph.tensor(x)) for x in op.operands)
            return graph.op(type(op), *operands, **op.settings() | fill)
        case _:
            return codes.astype(FLOAT16)
