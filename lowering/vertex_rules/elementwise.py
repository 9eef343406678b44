"""Vertex rules for elementwise ops, which run where their operands lie."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from ...codelets import Codelet
from ...codelets.base import stream_cycles
from ...codelets.elementwise import Cast, Map
from ...dialects import ipu, vertex
from ...dialects.ipu.base import PureOp
from ...dialects.types import spec_of
from ...target import Target
from ...target.dtypes import DType, Shape, widen
from ...utils.memo import memoised
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from .working_layout import elementwise

_LOOKAHEAD = 32
"""How many ops count towards the choice of a layout, which bounds the time to compile."""


def _immediate(operand: LazyTensor) -> bool | int | float | None:
    """The value of a uniform operand, for the codelet to hold itself, or None.

    A NaN does not qualify, since the IR's text would lose its payload.
    """
    if operand.parts or operand.fill is None:
        return None
    value = widen(operand.fill).item()
    return None if np.isnan(value) else value


@lowers(ipu.MapOp)
def lower_map(emit: Emitter, op: ipu.MapOp) -> LazyTensor:
    operands = [emit[operand] for operand in op.operands]
    scalars = [_immediate(operand) for operand in operands]
    if None not in scalars:
        scalars[0] = None
    variable = {number: x for number, x in enumerate(operands) if scalars[number] is None}
    carried = tuple(scalars) if len(variable) < len(operands) else ()
    codelet = Map(op.FUNCTION.name, operands[-1].spec.dtype, carried)
    return _run(emit, op, codelet, variable)


@lowers(ipu.CastOp)
def lower_cast(emit: Emitter, op: ipu.CastOp) -> LazyTensor:
    operand = emit[op.input]
    codelet = Cast(operand.spec.dtype, op.to.data)
    return _run(emit, op, codelet, {0: operand})


def _run(
    emit: Emitter, op: ipu.ElementwiseOp, codelet: Codelet, operands: Mapping[int, LazyTensor]
) -> LazyTensor:
    """Runs `codelet` on the operands, given by their number in `op`, and returns the result.

    It takes `inplace` off `op` unless the vertex overwrites that operand where it lies. If an
    exchange has to copy the operand first, the vertex overwrites the copy.
    """
    number = None if op.inplace is None else op.inplace.data
    position = None if number is None or number not in operands else list(operands).index(number)

    def run(*variables: SSAValue) -> SSAValue:
        result = emit.run(codelet, *variables, inplace=position)
        assert isinstance(result.owner, vertex.RunOp)
        shared = position is not None and result.owner.inplace is not None
        part = tensors[position or 0].only_part if shared else None
        if part is None or emit.resolve(part).source is not variables[position or 0]:
            op.set(inplace=None)
        return result

    tensors = list(operands.values())
    work = partial(work_from, emit.target, op)
    return elementwise(emit, tensors, spec_of(op.result).shape, run, position or 0, work)


def work_from(target: Target, first: PureOp, block: Shape) -> int:
    """The cycles for a block of `first` and of the elementwise ops that will inherit its layout."""
    shape, chain, cycles = spec_of(first.result).shape, [first], 0
    for op in chain:
        if isinstance(op, ipu.MapOp):
            cycles += _map_cycles(target, op.FUNCTION.name, spec_of(op.operands[-1]).dtype, block)
        for reader in (use.operation for use in op.result.uses):
            if len(chain) < _LOOKAHEAD and isinstance(reader, ipu.ElementwiseOp):
                inherits = reader not in chain and spec_of(reader.result).shape == shape
                chain += [reader] if inherits else []
    return cycles


@memoised
def _map_cycles(target: Target, function: str, dtype: DType, block: Shape) -> int:
    return stream_cycles(target, block, dtype, Map(function, dtype).element_cycles, 0)
