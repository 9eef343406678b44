"""The `onnx-lower-taps` pass, which hands the gradient markers on to `ipu-differentiate`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import ipu, onnx
from ...dialects.training import GRADIENT_MARKER
from ..onnx_rules import unsupported_reason


@dataclass(frozen=True)
class OnnxLowerTaps(ModulePass):
    """Lowers each gradient marker, which names an inner tensor whose gradient was asked for.

    The importer writes a marker as an `onnx.Sum` of one operand with the name as an attribute, so
    that it survives `onnx-fold`. It becomes an `ipu.tap`.
    """

    name = "onnx-lower-taps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for marked in list(op.ops):
            name = marked.attributes.pop(GRADIENT_MARKER, None)
            if (
                name is not None
                and isinstance(marked, onnx.SumOp)
                and not unsupported_reason(marked)
            ):
                marker = ipu.GradientMarkerOp.of(marked.operands[0], tensor=name)
                marker.location = marked.location
                Rewriter.replace_op(marked, marker)
