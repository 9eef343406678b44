"""The `ipu-serialise-matmuls` pass."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ipu import GraphBuilder, MatMulOp, Tensor
from ..rewriting import apply_rules
from .support.products import Positions, split_product, take_entries


def _take_widened(x: Tensor, axis: int, positions: Positions) -> Tensor:
    return take_entries(x, axis, positions).widen()


def _serialise(op: MatMulOp, _: GraphBuilder) -> Tensor | None:
    if op.serialise is None:
        return None
    request, axis = op.serialise.data, op.serial_axis
    widens = request.keep_precision and axis.result is None and not op.keeps_partials
    return split_product(op, axis, request.factor, _take_widened if widens else take_entries)


@dataclass(frozen=True)
class IpuSerialiseMatmuls(ModulePass):
    """Cuts each matrix product that has a `serialise` property into several, as PopART does."""

    name = "ipu-serialise-matmuls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {MatMulOp: [_serialise]})
