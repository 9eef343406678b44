"""The `ipu-fuse-selects` pass."""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import uniform_value
from ...dialects.types import spec_of
from ...target.dtypes import kind
from ..rewriting import apply_rules


def _is_zero(value: SSAValue) -> bool:
    return (number := uniform_value(value)) == 0 and not np.signbit(number)


def _masked_by_sign(op: ipu.MapOp, graph: GraphBuilder) -> Tensor | None:
    test, (_, chosen, other) = op.operands[0].owner, op.operands
    if not (isinstance(test, ipu.GreaterOp) and _is_zero(other) and _is_zero(test.operands[1])):
        return None
    x, y = graph.tensor(test.operands[0]), graph.tensor(chosen)
    if x.dtype != y.dtype or kind(x.dtype) != "f":
        return None
    return x.map("where_positive", y).broadcast_to(spec_of(op.result).shape)


def _dropped(op: ipu.MapOp, graph: GraphBuilder) -> Tensor | None:
    x, select = graph.tensor(op.operands[0]), op.operands[1].owner
    if not isinstance(select, ipu.WhereOp) or not _is_zero(select.operands[2]):
        return None
    if not isinstance(test := select.operands[0].owner, ipu.GreaterEqualOp):
        return None
    drawn = test.operands[0].owner
    ratio, scale = uniform_value(test.operands[1]), uniform_value(select.operands[1])
    if not isinstance(drawn, ipu.RandomOp) or drawn.draws_from != "uniform":
        return None
    fits = drawn.shape.data == x.shape == spec_of(op.result).shape and kind(x.dtype) == "f"
    if not fits or ratio is None or scale is None or not 0 < scale < math.inf:
        return None
    return graph.op(ipu.DropOp, x, graph.tensor(drawn.seed), ratio=ratio, scale=scale)


@dataclass(frozen=True)
class IpuFuseSelects(ModulePass):
    """Makes one op of a comparison and the `where` that masks with it, for ReLU and for dropout.

    A tile masks a whole vector at once, but selects element by element. The backward pass of
    dropout then draws its mask again, and so keeps only the seed. No result changes.

        %c = ipu.greater %y, %zero        ->    %dx = ipu.where_positive %y, %dy
        %dx = ipu.where %c, %dy, %zero
    """

    name = "ipu-fuse-selects"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {ipu.WhereOp: [_masked_by_sign], ipu.MulOp: [_dropped]})
