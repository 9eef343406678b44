"""The `ipu-plan-packed-products` pass, which records the choices of `packed_planner` in the IR."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects import ipu
from ..dialects.entries import earlier_entries
from ..dialects.module import target_of
from ..dialects.types import bytes_of, spec_of
from .packed_planner import PackedProblem, best_packed_plan


def _stored_codes(op: ipu.PackedMatMulOp) -> Hashable | None:
    """What is equal for the products that read the same stored codes, or None for other codes."""
    source = ipu.viewed_source(op.data)[0].owner
    if isinstance(source, ipu.ConstantOp | ipu.ParameterOp):
        return source.value, spec_of(op.data)
    return None


def _problem(op: ipu.PackedMatMulOp, is_stored: bool, earlier: ipu.Plan | None) -> PackedProblem:
    product = op.product
    blocks = product.groups * product.inputs * product.outputs
    each = sum(map(bytes_of, op.operands[1:])) // blocks
    return PackedProblem(product, op.vertex(), op.block, each, target_of(op), is_stored, earlier)


@dataclass(frozen=True)
class IpuPlanPackedProducts(ModulePass):
    """Writes a plan on each `ipu.packed_matmul` that has none.

    Each is planned in view of the first reader of its codes, also in an earlier entry point.
    """

    name = "ipu-plan-packed-products"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        first: dict[Hashable, ipu.Plan] = {}
        ops = (inner for program in (*earlier_entries(op), op) for inner in program.walk())
        for product in (inner for inner in ops if isinstance(inner, ipu.PackedMatMulOp)):
            codes = _stored_codes(product)
            if product.plan is None:
                problem = _problem(product, codes is not None, first.get(codes))
                product.set(
                    plan=best_packed_plan(problem, product.memory_share_or(self.memory_share))
                )
            if codes is not None and product.plan is not None:
                first.setdefault(codes, product.plan.data)
