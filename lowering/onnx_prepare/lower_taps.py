"""Gives `ipu-differentiate` the inner tensors whose gradients were asked for."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import ipu, onnx
from ...dialects.training import TAP
from ..onnx_rules import unsupported_reason


@dataclass(frozen=True)
class OnnxLowerTaps(ModulePass):
    """Replaces each marked `onnx.Sum`, which took a name through `onnx-fold`, by an `ipu.tap`."""

    name = "onnx-lower-taps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for marked in list(op.ops):
            name = marked.attributes.pop(TAP, None)
            if (
                name is not None
                and isinstance(marked, onnx.SumOp)
                and not unsupported_reason(marked)
            ):
                tap = ipu.TapOp.of(marked.operands[0], tensor=name)
                tap.location = marked.location
                Rewriter.replace_op(marked, tap)
