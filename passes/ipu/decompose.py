"""The `ipu-decompose` pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.expansion import CompositeOp
from ..rewriting import apply_rules


@dataclass(frozen=True)
class IpuDecompose(ModulePass):
    """Replaces each composite `ipu` op by the core ops that define it."""

    name = "ipu-decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {CompositeOp: [self._expand]})

    def _expand(self, op: CompositeOp, graph: GraphBuilder) -> Tensor | Sequence[Tensor] | None:
        operands = [None if v is None else graph.tensor(v) for v in op.positional_operands]
        return op.expand(graph, *operands)
