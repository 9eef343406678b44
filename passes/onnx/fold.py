"""The `onnx-fold` pass: type inference and constant folding for `onnx` ops."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .support.pins import pin_nodes


@dataclass(frozen=True)
class OnnxFold(ModulePass):
    """Pins `host_nodes` to the host, then infers types and folds shapes and small constants.

    Pinning is done here because folding may replace a named node by other ops, which then inherit
    the pin. `onnx-place` moves the pinned ops.
    """

    name = "onnx-fold"
    host_nodes: tuple[str, ...] = ()
    """The names of the nodes to run on the host."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Imported late, so that listing the passes does not load `onnx`.
        from .support.sweep import Sweep

        pin_nodes(op, self.host_nodes)
        Sweep().run(op)
