"""Finds the float32 values that hold quantised codes, and builds them in float16."""

import math

from xdsl.ir import SSAValue

from ....analysis.graph.ranges import MAX_HALF_INTEGER
from ....analysis.graph.values import ValueBounds
from ....dialects import ipu
from ....dialects.blobs import SMALL_ELEMENTS
from ....dialects.ipu import Tensor
from ....dialects.types import spec_of
from ....target.dtypes import FLOAT16, kind

_MAX_DEPTH = 8


def is_codes(value: SSAValue) -> bool:
    """Whether `value` holds only integers that float16 holds too, as do all the steps to it.

    %x = ipu.cast %bytes {to = "f32"}   // 0 to 255
    %c = ipu.sub %x, %zero_point        // -128 to 127: codes
    %y = ipu.mul %c, %scale             // not codes
    """
    steps, bounds = _steps_to(value, _MAX_DEPTH), ValueBounds()
    limits = -MAX_HALF_INTEGER, MAX_HALF_INTEGER
    return steps is not None and all(bounds[x].are_integers_within(*limits) for x in steps)


def _steps_to(value: SSAValue, depth: int) -> list[SSAValue] | None:
    """Returns the values that `in_half` would build for `value`, or None if it cannot build it."""
    match op := value.owner:
        case ipu.ConstantOp() if math.prod(spec_of(value).shape) <= SMALL_ELEMENTS:
            return [value]
        case ipu.UnpackOp() | ipu.CastOp() if kind(spec_of(op.input).dtype) in "iu":
            return [value]
        case ipu.ViewOp() | ipu.PadOp() | ipu.AddOp() | ipu.SubOp() if depth:
            earlier = [_steps_to(x, depth - 1) for x in op.operands]
            return [value, *(x for steps in earlier for x in steps or ())] if all(earlier) else None
        case _:
            return None


def _is_run_time_scalar(x: Tensor) -> bool:
    return x.size == 1 and x.constant is None


def in_half(codes: Tensor) -> Tensor:
    """Builds `codes`, of which `is_codes` must hold, again in float16 from its first step."""
    graph = codes.builder
    match op := codes.value.owner:
        case ipu.ConstantOp():
            return graph.constant(op.value.data, FLOAT16)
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
