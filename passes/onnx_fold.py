"""Infers the types of `onnx` ops, and folds what is known at compile time."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


@dataclass(frozen=True)
class OnnxFold(ModulePass):
    """Infers types and folds shape arithmetic and small constants, in one forward sweep."""

    name = "onnx-fold"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # Imported late, so that listing the passes does not load `onnx`.
        from .onnx_sweep import Sweep

        Sweep().run(op)
