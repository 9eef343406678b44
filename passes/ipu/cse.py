"""Merges pure `ipu` ops that compute the same thing."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation
from xdsl.passes import ModulePass
from xdsl.traits import Pure

from ...dialects.attributes import Real, Reals
from ...dialects.ipu import IpuOp
from ...dialects.overwrites import drop_illegal_overwrites
from ..rewriting import erase_dead_ops, replace_op


@dataclass(frozen=True)
class IpuCse(ModulePass):
    """Works within each block. Constants are equal if their bits are."""

    name = "ipu-cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)
        _merge_within(op.body.block)
        drop_illegal_overwrites(op)


def _merge_within(block: Block) -> None:
    seen: dict[Hashable, Operation] = {}
    for op in list(block.ops):
        if not isinstance(op, IpuOp):
            continue
        for region in op.regions:
            for inner in region.blocks:
                _merge_within(inner)
        if op.has_trait(Pure) and not op.regions:
            key = (type(op), tuple(op.operands), _by_bits(op.properties), _by_bits(op.attributes))
            if (first := seen.setdefault(key, op)) is not op:
                replace_op(op, first.results)


def _by_bits(attributes: Mapping[str, Attribute]) -> Hashable:
    """Python's 0.0 equals -0.0. A `Dense` compares by bits already, and hashes only a sample."""
    return frozenset(
        (name, repr(value.data) if isinstance(value, Real | Reals) else value)
        for name, value in attributes.items()
    )
