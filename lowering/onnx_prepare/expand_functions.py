"""The `onnx-expand-functions` pass, which lowers ops through ONNX's own definitions of them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..onnx_rules import has_rule
from .graphcore_types import result_types

if TYPE_CHECKING:
    from ...passes.onnx.support.sweep import Sweep


@dataclass(frozen=True)
class OnnxExpandFunctions(ModulePass):
    """Replaces each op that has no ONNX rule by its ONNX function body.

    It infers and folds the new ops as `onnx-fold` does, and infers the types of `ai.graphcore` ops.
    """

    name = "onnx-expand-functions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expanding_sweep().run(op)


def expanding_sweep() -> "Sweep":
    """Returns the sweep that does the work of the pass."""
    # Imported late, so that listing the passes does not load `onnx`.
    from ...passes.onnx.support.sweep import Sweep

    return Sweep(lambda candidate: not has_rule(candidate), result_types)
