"""The `ipu-serialise-matmuls` pass."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ipu import GraphBuilder, MatMulOp, Tensor
from ..rewriting import apply_rules


def _serialise(op: MatMulOp, graph: GraphBuilder) -> Tensor | None:
    if op.serialise is None:
        return None
    request, lhs, rhs = op.serialise.data, graph.tensor(op.lhs), graph.tensor(op.rhs)
    options = {"partials": op.partials, "memory_share": op.memory_share}

    def cut(x: Tensor, axis: int) -> list[Tensor]:
        size = x.shape[axis] // request.factor
        return [x.along(axis, slice(n * size, (n + 1) * size)) for n in range(request.factor)]

    if request.mode == "input_channels":
        return graph.concat([graph.matmul(part, rhs, **options) for part in cut(lhs, -2)], -2)
    if request.mode == "output_channels":
        return graph.concat([graph.matmul(lhs, part, **options) for part in cut(rhs, -1)], -1)
    # Narrow pieces could overflow or lose digits where the whole sum, in float32, does not.
    widens = request.keep_precision or op.accumulator != lhs.dtype
    total: Tensor | None = None
    for left, right in zip(cut(lhs, -1), cut(rhs, -2), strict=True):
        if widens:
            left, right = left.widen(), right.widen()
        term = graph.matmul(left, right, **options)
        total = term if total is None else total + term
    assert total is not None
    return total.astype(lhs.dtype)


@dataclass(frozen=True)
class IpuSerialiseMatmuls(ModulePass):
    """Cuts each matrix product that has a `serialise` property into several, as PopART does."""

    name = "ipu-serialise-matmuls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {MatMulOp: [_serialise]})
