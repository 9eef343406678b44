"""The `ipu-cse` pass."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.traits import Pure

from ...dialects.ipu import IpuOp
from ...dialects.origins import attributes_to_match
from ..rewriting import erase_dead_ops, replace_op


@dataclass(frozen=True)
class IpuCse(ModulePass):
    """Common-subexpression elimination of pure `ipu` ops, within each block.

    Unlike xDSL's `cse`, it never makes a body use a value from outside, which would keep that value
    in tile memory for as long as the body runs.
    """

    name = "ipu-cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)
        _merge_within(op.body.block)


def _merge_within(block: Block) -> None:
    seen: dict[Hashable, Operation] = {}
    for op in list(block.ops):
        if not isinstance(op, IpuOp):
            continue
        for region in op.regions:
            for inner in region.blocks:
                _merge_within(inner)
        if op.has_trait(Pure) and not op.regions:
            key = (
                type(op),
                tuple(op.operands),
                frozenset(op.properties.items()),
                attributes_to_match(op),
            )
            if (first := seen.setdefault(key, op)) is not op:
                replace_op(op, first.results)
