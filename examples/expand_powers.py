"""A pass of one's own: whole powers become multiplications, which a tile does much faster."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ipuc.dialects.ipu import GraphBuilder, MapOp, PowOp, Tensor
from ipuc.passes import apply_rules


@dataclass(frozen=True)
class ExpandPowers(ModulePass):
    name = "expand-powers"

    limit: int = 16
    """Larger exponents stay, since each squaring doubles the rounding error."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {PowOp: [self.expand]})

    def expand(self, op: MapOp, graph: GraphBuilder) -> Tensor | None:
        x, y = map(graph.tensor, op.operands)
        if y.constant is None or y.size != 1 or y.constant.item() not in range(1, self.limit + 1):
            return None
        return power(x, int(y.constant.item())).broadcast_to(graph.tensor(op.results[0]).shape)


def power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root
