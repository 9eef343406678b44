"""The `vertex-link-entries` pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.entries import entries_of, program_of
from ...dialects.ports import PortInfo, ports_of, record_ports
from ...dialects.residents import SOURCE, SOURCE_VIEWS, residents_of
from ...dialects.vertex import ParameterOp


def _share_roles(entries: Sequence[ModuleOp]) -> None:
    """Records on each entry point what any of them records about a parameter."""
    shared: dict[str, PortInfo] = {}
    for entry in entries:
        held = {op.tensor.data for op in entry.ops if isinstance(op, ParameterOp)}
        for name, port in ports_of(entry).items():
            if name in held:
                known = shared.get(name, port)
                shared[name] = replace(known, marks=known.marks | port.marks)
    for entry in entries:
        record_ports(entry, shared)


@dataclass(frozen=True)
class VertexLinkEntries(ModulePass):
    """Starts each entry point with the constants and parameters of all, in the same order.

    Those that an entry point does not read stay on the chip while it runs, so it must leave room
    for them. `vertex-allocate` stacks them in this order, which gives each one a single address.
    Each entry point also learns the roles of the others' parameters. A plain module stays as it is.
    """

    name = "vertex-link-entries"
    spans_entries: ClassVar[bool] = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _share_roles(entries := entries_of(op))
        for declarations in reversed(residents_of(entries)):
            for each in declarations:
                each.attributes.pop(SOURCE, None)
                each.attributes.pop(SOURCE_VIEWS, None)
            own = {program_of(each): each for each in declarations}
            for entry in entries:
                resident = own.get(entry) or declarations[0].clone()
                if resident.parent is not None:
                    resident.detach()
                Rewriter.insert_op(resident, InsertPoint.at_start(entry.body.block))
