"""Elementwise ops run where their operands lie."""

from functools import partial

import numpy as np

from ...codelets.elementwise import Cast, Map
from ...dialects import ipu
from ...dialects.types import spec_of
from ...target.dtypes import widen
from ..emitter import Emitter, lowers
from ..frames import elementwise
from ..pending import Pending


def _scalar(operand: Pending) -> bool | int | float | None:
    """The value of a splat that a vertex can carry. Text would lose the payload of a NaN."""
    if operand.parts or operand.fill is None:
        return None
    value = widen(operand.fill).item()
    return None if np.isnan(value) else value


@lowers(ipu.MapOp)
def lower_map(emit: Emitter, op: ipu.MapOp) -> Pending:
    operands = [emit[operand] for operand in op.operands]
    scalars = [_scalar(operand) for operand in operands]
    if None not in scalars:
        scalars[0] = None
    variable = [
        operand for operand, scalar in zip(operands, scalars, strict=True) if scalar is None
    ]
    carried = tuple(scalars) if len(variable) < len(operands) else ()
    codelet = Map(op.FUNCTION.name, operands[-1].spec.dtype, carried)
    return elementwise(emit, variable, spec_of(op.result).shape, partial(emit.run, codelet))


@lowers(ipu.CastOp)
def lower_cast(emit: Emitter, op: ipu.CastOp) -> Pending:
    operand = emit[op.input]
    codelet = Cast(operand.spec.dtype, op.to.data)
    return elementwise(emit, [operand], operand.shape, partial(emit.run, codelet))
