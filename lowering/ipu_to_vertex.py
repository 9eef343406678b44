"""The `ipu-to-vertex` pass, which applies the rules in `vertex_rules`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import ipu
from ..dialects.module import node_of
from ..errors import UnsupportedError
from ..passes.explaining import explain
from ..passes.rewriting import apply_rules, erase_dead_ops
from .emitter import Emitter
from .vertex_rules.links import move_to_ipus
from .vertex_rules.trigonometry import TRIGONOMETRY, expand_trigonometry
from .vertex_rules.trip_counts import count_ahead


@dataclass(frozen=True)
class IpuToVertex(ModulePass):
    """Lowers the remaining `ipu` ops to vertices and exchanges.

    `ipu-lower-convs` must run first. `memory_share` is the share of a tile that the temporaries of
    one op may take.
    """

    name = "ipu-to-vertex"

    memory_share: float = 0.6
    explain_inplace: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expansions = dict.fromkeys(TRIGONOMETRY, (expand_trigonometry,))
        apply_rules(op, {**expansions, ipu.LoopOp: [count_ahead]})
        products = (p for p in op.walk() if isinstance(p, ipu.ProductOp | ipu.PackedMatMulOp))
        if product := next(products, None):
            raise UnsupportedError(f"{node_of(product)}: ipu-lower-convs must lower it first")
        emit = Emitter(op, self.memory_share)
        candidates = (inner for inner in op.walk() if isinstance(inner, ipu.ElementwiseOp))
        writers = [c for c in candidates if c.inplace is not None] if self.explain_inplace else []
        emit.lower_block(op.body.block)
        for dropped in (writer for writer in writers if writer.inplace is None):
            explain(dropped, "dropped; the layouts of the operand and the result differ")
        emit.finish()
        move_to_ipus(op)
        erase_dead_ops(op)
