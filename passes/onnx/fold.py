"""Infers the types of `onnx` ops, and folds what is known at compile time."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .support.pins import pin_nodes


@dataclass(frozen=True)
class OnnxFold(ModulePass):
    """Infers types and folds shape arithmetic and small constants, in one forward sweep."""

    name = "onnx-fold"
    host_nodes: tuple[str, ...] = ()
    """Nodes to mark for `onnx-place` first, while each still has an op that bears its name."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Imported late, so that listing the passes does not load `onnx`.
        from .support.sweep import Sweep

        pin_nodes(op, self.host_nodes)
        Sweep().run(op)
