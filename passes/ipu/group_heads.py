"""The `ipu-group-heads` pass."""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.types import spec_of
from ...dialects.views import Broadcast, Chain, Reshape, Transpose, chain_shape
from ...target.dtypes import Shape
from ..rewriting import erase_dead_ops, replace_op


def _turns_matrices(shape: Shape, views: Chain) -> bool | None:
    """Returns whether views transpose each matrix of a stack, or None if they do more than that."""
    is_turned = False
    for view in views:
        rank, after = len(shape), view.shape_after(shape)
        if view == Transpose((*range(rank - 2), rank - 1, rank - 2)):
            is_turned = not is_turned
        elif not (isinstance(view, Reshape) and after[-2:] == shape[-2:]):
            return None
        shape = after
    return is_turned


def _group(op: ipu.MatMulOp, graph: GraphBuilder) -> Tensor | None:
    source, views = ipu.viewed_source(op.rhs)
    lhs, shape = graph.tensor(op.lhs), spec_of(op.result).shape
    at = next((n for n in reversed(range(len(views))) if isinstance(views[n], Broadcast)), None)
    if at is None or op.plan is not None or op.serialise is not None:
        return None
    once, repeated = (chain_shape(spec_of(source).shape, views[:n]) for n in (at, at + 1))
    if len(repeated) < 3 or once != (*repeated[:-3], 1, *repeated[-2:]):
        return None
    is_turned = _turns_matrices(repeated, views[at + 1 :])
    if is_turned is None or lhs.shape[:-2] != spec_of(op.rhs).shape[:-2] or not lhs.size:
        return None
    groups = math.prod(repeated[:-3])
    rhs = graph.tensor(source).view(*views[:at]).reshape(groups, *repeated[-2:])
    rows = lhs.reshape(groups, repeated[-3] * lhs.shape[-2], lhs.shape[-1])
    y = graph.op(ipu.MatMulOp, rows, rhs.transpose(0, 2, 1) if is_turned else rhs, **op.settings())
    return y.reshape(*shape)


@dataclass(frozen=True)
class IpuGroupHeads(ModulePass):
    """Avoids copying the keys and values for each head in grouped-query attention.

    Where a product's right operand is one matrix repeated for several heads, the heads of the left
    operand are stacked as rows, and multiplied by that matrix once:

        %r = ipu.broadcast %k : tensor<4x64x100xf32>       // %k is 1x64x100
        %y = ipu.matmul %q, %r : tensor<4x8x100xf32>

    becomes, with a reshape of `%y` back to its old shape:

        %rows = ipu.reshape %q : tensor<1x32x64xf32>
        %y = ipu.matmul %rows, %k : tensor<1x32x100xf32>
    """

    name = "ipu-group-heads"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = [inner for inner in op.walk() if isinstance(inner, ipu.MatMulOp)]
        for product in products:
            if (grouped := _group(product, GraphBuilder.before(product))) is not None:
                replace_op(product, [grouped.value])
        if any(product.parent is None for product in products):
            erase_dead_ops(op)
