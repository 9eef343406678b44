"""The `ipu-plan-convs` pass, which records the convolution planner's choices in the IR."""

import math
from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ..analysis.strides import access
from ..dialects import ipu
from ..dialects.ipu.plan import SerialAxis
from ..dialects.ipu.state import writes_state_in_place
from ..dialects.module import node_of, select_ops, target_of
from ..dialects.types import spec_of
from ..dialects.views import Transpose
from ..errors import UnsupportedError
from ..target.dtypes import FLOAT16
from .conv_planner import Problem, best_plan


def is_weight(value: SSAValue) -> bool:
    """Whether `value` is stored, and has one reader, which may choose its layout."""
    while value.has_one_use() and isinstance(op := value.owner, ipu.ViewOp):
        if op.view.inverse(spec_of(op.input).shape) is None:
            return False
        value = op.input
    if writes_state_in_place(value.owner):
        return sum(not isinstance(use.operation, ipu.AssignOp) for use in value.uses) == 1
    return value.has_one_use() and isinstance(value.owner, ipu.ConstantOp | ipu.ParameterOp)


def is_tied_table(value: SSAValue) -> bool:
    """Whether `value` is the transpose of a stored matrix, of which all other readers take rows."""
    op = value.owner
    if not (value.has_one_use() and isinstance(op, ipu.ViewOp) and op.view == Transpose((1, 0))):
        return False
    others = [use for use in op.input.uses if use.operation is not op]
    return (
        isinstance(op.input.owner, ipu.ConstantOp | ipu.ParameterOp)
        and bool(others)
        and all(
            isinstance(use.operation, ipu.GatherOp) and use.index == use.operation.axis.data == 0
            for use in others
        )
    )


def written_axis(op: ipu.ProductOp) -> SerialAxis | None:
    """The axis of `op` along which a scatter replaces rows of its right operand, a state."""
    state, views = ipu.viewed_source(op.rhs)
    if not (isinstance(op, ipu.MatMulOp) and is_weight(op.rhs)):
        return None
    if not isinstance(scatter := state.owner, ipu.ScatterOp):
        return None
    shape, axis = spec_of(state).shape, scatter.axis.data
    rows = shape[axis], math.prod(shape[axis + 1 :])
    *_, inputs, outputs = zip(spec_of(op.rhs).shape, access(shape, views).strides, strict=True)
    return "outputs" if rows == outputs else "inputs" if rows == inputs else None


def problem_of(op: ipu.ProductOp) -> Problem:
    """The planner's description of `op`."""
    return Problem(
        op.product,
        target_of(op),
        is_weight(op.lhs),
        is_weight(op.rhs),
        is_tied_table(op.rhs),
        rhs_written=written_axis(op),
    )


@dataclass(frozen=True)
class IpuPlanConvs(ModulePass):
    """Writes a plan on each matrix product and convolution that has none.

    The options are defaults, which an op's own `partials` and `memory_share` override. A product
    with packed weights always sums in float32.
    """

    name = "ipu-plan-convs"

    partials: Literal["float32", "float16"] = "float32"
    half_partials: tuple[str, ...] = ()
    """Patterns for the nodes and modules that take half partials, whatever `partials` says."""
    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = [inner for inner in op.walk() if isinstance(inner, ipu.ProductOp)]
        what = "product in a node or module"
        packed = [inner for inner in op.walk() if isinstance(inner, ipu.PackedMatMulOp)]
        named = set(select_ops([*products, *packed], self.half_partials, "half_partials", what))
        for product in products:
            is_half = spec_of(product.lhs).dtype == FLOAT16
            asked = self.partials == "float16" or product in named
            if is_half and asked and product.partials is None and product.plan is None:
                product.set(partials=FLOAT16)
            if product.plan is None and min(product.product.extents) > 0:
                if product.log2_scale is not None and not target_of(op).float8_units:
                    raise UnsupportedError(
                        f"{node_of(product)} multiplies float8, which the matrix engine of "
                        f"{target_of(op).name} does not take"
                    )
                share = product.memory_share_or(self.memory_share)
                product.set(plan=best_plan(problem_of(product), share))
