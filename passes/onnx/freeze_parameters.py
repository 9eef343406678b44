"""The `onnx-freeze-parameters` pass, which lets weights fold and merge as constants."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.onnx import ConstantOp, ParameterOp
from ...errors import InvalidInputError


@dataclass(frozen=True)
class OnnxFreezeParameters(ModulePass):
    """Turns each `onnx.parameter` that is not named in `keep` into a constant."""

    name = "onnx-freeze-parameters"
    keep: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        parameters = [parameter for parameter in op.ops if isinstance(parameter, ParameterOp)]
        kept = set(self.keep)
        if unknown := kept - {parameter.tensor.data for parameter in parameters}:
            raise InvalidInputError(f"the model has no parameter {min(unknown)!r}")
        for parameter in parameters:
            if parameter.tensor.data not in kept:
                constant = ConstantOp.of(parameter.value)
                constant.location = parameter.location
                Rewriter.replace_op(parameter, constant)
