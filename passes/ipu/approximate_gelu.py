"""The `ipu-approximate-gelu` pass."""

import warnings
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ipu import GeluErfOp, GraphBuilder, MapOp, Tensor
from ...errors import CompileWarning
from ..rewriting import apply_rules


def _tanh_form(op: MapOp, graph: GraphBuilder) -> Tensor:
    return graph.tensor(op.operands[0]).map("gelu")


@dataclass(frozen=True)
class IpuApproximateGelu(ModulePass):
    """With `approximate_gelu`, turns each erf GELU into the tanh form, which is cheaper.

        %y = ipu.gelu_erf %x   ->   %y = ipu.gelu %x

    It runs after `ipu-simplify` has fused the GELUs that an exporter wrote as several ops, and
    before differentiation, so that the gradients are those of the tanh form.
    """

    name = "ipu-approximate-gelu"

    approximate_gelu: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.approximate_gelu:
            return
        if any(isinstance(inner, GeluErfOp) for inner in op.walk()):
            apply_rules(op, {GeluErfOp: [_tanh_form]})
        else:
            warnings.warn(
                "approximate_gelu has no effect: the model has no erf GELU on the tiles",
                CompileWarning,
                stacklevel=2,
            )
