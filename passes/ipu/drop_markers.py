"""The `ipu-drop-markers` pass."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ipu import GradientRuleOp, MarkerOp
from ..rewriting import erase_dead_ops, replace_op


@dataclass(frozen=True)
class IpuDropMarkers(ModulePass):
    """Removes the ops that only inform differentiation, unless there is a `loss`.

    It runs before the other rewrites, so that no marker stands in their way in inference.
    """

    name = "ipu-drop-markers"

    loss: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.loss is not None:
            return
        markers = [inner for inner in op.walk() if isinstance(inner, MarkerOp | GradientRuleOp)]
        for marker in markers:
            replace_op(marker, [marker.input] if isinstance(marker, MarkerOp) else [])
        if markers:
            erase_dead_ops(op)
