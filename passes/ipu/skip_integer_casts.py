"""The `ipu-skip-integer-casts` pass."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.graph.values import ValueBounds
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder
from ...dialects.types import spec_of
from ...target.dtypes import finite_range, kind
from ..rewriting import erase_dead_ops, replace_op


def _is_to_integer(op: object) -> bool:
    """Whether `op` casts floats to integers that only one op reads."""
    if not isinstance(op, ipu.CastOp) or not op.result.has_one_use():
        return False
    return kind(spec_of(op.input).dtype) == "f" and kind(op.to.data) in "iu"


@dataclass(frozen=True)
class IpuSkipIntegerCasts(ModulePass):
    """Removes a cast from floats to integers and back, as between a quantiser and a dequantiser.

    The floats must provably be whole, in range and not NaN, so no bit of a result changes. The
    sums of a product of bytes are, for example:

        %sums = ipu.matmul %a, %b
        %wide = ipu.cast %sums {to = "i32"}
        %y = ipu.cast %wide {to = "f32"}      // becomes: %y = ipu.add %sums, %zero
    """

    name = "ipu-skip-integer-casts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        casts = (inner for inner in op.walk() if isinstance(inner, ipu.CastOp))
        returns = [c for c in casts if kind(c.to.data) == "f" and _is_to_integer(c.input.owner)]
        bounds = ValueBounds()
        for back in returns:
            there = back.input.owner
            assert isinstance(there, ipu.CastOp)
            if bounds[there.input].are_integers_within(*finite_range(there.to.data)):
                floats = GraphBuilder.before(back).tensor(there.input).astype(back.to.data)
                replace_op(back, [(floats + 0.0).value])  # an integer has no -0
        if returns:
            erase_dead_ops(op)
