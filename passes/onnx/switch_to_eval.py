"""The `onnx-switch-to-eval` pass."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import onnx
from ...dialects.module import node_of
from ...errors import UnsupportedError
from ..rewriting import replace_op
from .support.statistics import without_factor

_OF_TRAINING = "BatchNormalization", "ShapedDropout"
"""PopART's ops that have no mode to switch."""


@dataclass(frozen=True)
class OnnxSwitchToEval(ModulePass):
    """Makes each Dropout keep all, and each BatchNormalization use its running statistics."""

    name = "onnx-switch-to-eval"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for old in list(op.walk()):
            if isinstance(old, onnx.GraphcoreOp) and old.op_type.data in _OF_TRAINING:
                raise UnsupportedError(f"{node_of(old)} has no mode but that of training")
            if isinstance(old, onnx.DropoutOp):
                new, kept = onnx.DropoutOp.make(old.operands[:1], old.result_types), ()
            elif isinstance(old, onnx.BatchNormalizationOp):
                statistics = old.operands[3:]
                if old.training_mode.data:
                    statistics = [without_factor(value)[0] for value in statistics]
                new = type(old).make(
                    [*old.operands[:3], *statistics], old.result_types[:1], epsilon=old.epsilon
                )
                kept = zip(old.positional_results[1:], old.operands[3:], strict=False)
            else:
                continue
            new.location, new.attributes = old.location, old.attributes
            Rewriter.insert_op(new, InsertPoint.before(old))
            replace_op(old, [*new.results, *(value for result, value in kept if result)])
