"""The `ipu-pair-extremes` pass."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ipu import ExtremesOp, GraphBuilder, ReduceOp
from ...dialects.origins import attributes_to_match
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32
from ..rewriting import replace_op


def _pairing_key(op: ReduceOp) -> Hashable:
    """Returns a key that is equal for two reductions that can be paired.

    They must reduce the same axes, either of one tensor or of the two results of an earlier pair.
    """
    source = op.input.owner if isinstance(op.input.owner, ExtremesOp) else op.input
    return source, op.axes, op.parent, attributes_to_match(op)


def _is_extreme(op: ReduceOp) -> bool:
    shape, dtype = spec_of(op.input)
    return op.combiner.data in ("min", "max") and dtype == FLOAT32 and 0 not in shape


def _pair_up(root: ModuleOp) -> bool:
    """Replaces the pairs of reductions that `root` has now, and returns whether it had any."""
    unpaired: dict[Hashable, ReduceOp] = {}
    found = False
    for second in [op for op in root.walk() if isinstance(op, ReduceOp) and _is_extreme(op)]:
        first = unpaired.setdefault(key := _pairing_key(second), second)
        if first.combiner != second.combiner:
            del unpaired[key]
            low, high = (first, second) if first.combiner.data == "min" else (second, first)
            pair = ExtremesOp.of(low.input, high.input, axes=low.axes)
            GraphBuilder.before(first).insert(pair)
            replace_op(low, [pair.least])
            replace_op(high, [pair.greatest])
            found = True
    return found


@dataclass(frozen=True)
class IpuPairExtremes(ModulePass):
    """Finds the minimum and the maximum of a float32 tensor together, as a quantiser needs them.

    One vertex then starts where two did:

        %low = ipu.reduce %x {combiner = "min"}    ->   %low, %high = ipu.extremes %x, %x
        %high = ipu.reduce %x {combiner = "max"}
    """

    name = "ipu-pair-extremes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        while _pair_up(op):  # the readers of one pair may make another
            pass
