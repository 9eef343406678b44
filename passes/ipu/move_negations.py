"""The `ipu-move-negations` pass."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.types import spec_of
from ...target.dtypes import kind
from ..rewriting import erase_dead_ops, replace_op


def _negated(value: SSAValue) -> SSAValue | None:
    """Returns what `value` is the negation of, if it has no other reader."""
    op = value.owner
    return op.operands[0] if isinstance(op, ipu.NegOp) and value.has_one_use() else None


def _with_signs_in_factor(op: ipu.MapOp, graph: GraphBuilder) -> Tensor | None:
    """Returns the product with the negations of a concat's parts moved to its smaller factor."""
    joined, other = sorted(op.operands, key=lambda x: -math.prod(spec_of(x).shape))
    concat, (shape, dtype) = joined.owner, spec_of(joined)
    if not (isinstance(concat, ipu.ConcatOp) and joined.has_one_use() and kind(dtype) == "f"):
        return None
    sources, axis = [_negated(part) for part in concat.operands], concat.axis.data - len(shape)
    factor = graph.tensor(other)
    if not any(sources) or factor.rank < -axis or factor.shape[axis] != shape[axis]:
        return None
    edges = pairwise([0, *accumulate(spec_of(part).shape[axis] for part in concat.operands)])
    pieces = [factor.along(axis, slice(*span)) for span in edges]
    signed = [-piece if source else piece for piece, source in zip(pieces, sources, strict=True)]
    parts = [graph.tensor(x or part) for x, part in zip(sources, concat.operands, strict=True)]
    return graph.concat(parts, axis) * graph.concat(signed, axis)


@dataclass(frozen=True)
class IpuMoveNegations(ModulePass):
    """Moves a negation from a part of a concat to the factor that multiplies it, if no larger.

    A rotary embedding then only rearranges its queries and keys, which their exchange does, and
    all layers share one table of signed sines:

        concat(-x[32:], x[:32]) * sin   ->   concat(x[32:], x[:32]) * concat(-sin[:32], sin[32:])
    """

    name = "ipu-move-negations"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = [inner for inner in op.walk() if isinstance(inner, ipu.MulOp)]
        for product in products:
            if (moved := _with_signs_in_factor(product, GraphBuilder.before(product))) is not None:
                replace_op(product, [moved.value])
        if any(product.parent is None for product in products):
            erase_dead_ops(op)
