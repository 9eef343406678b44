"""Lets the backward pass keep a half tensor in place of the float32 values made from it."""

import math

from xdsl.ir import SSAValue

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder
from ...dialects.training import second_run
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT16, FLOAT32


def widened_again(graph: GraphBuilder, value: SSAValue) -> SSAValue:
    """Returns `value`, made anew if it is a widened half tensor, or one less its mean.

    A batch normalisation would otherwise keep both, at four times the bytes of its operand.
    """
    op = value.owner
    if isinstance(op, ipu.CastOp):
        if (spec_of(op.input).dtype, op.to.data) == (FLOAT16, FLOAT32):
            return graph.inserter.insert(second_run(op, op.operands)).results[0]
    elif isinstance(op, ipu.SubOp):
        x, mean = op.operands
        is_smaller = math.prod(spec_of(mean).shape) < math.prod(spec_of(x).shape)
        if is_smaller and (again := widened_again(graph, x)) is not x:
            return graph.inserter.insert(second_run(op, [again, mean])).results[0]
    return value
