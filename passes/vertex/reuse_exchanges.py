"""The `vertex-reuse-exchanges` pass."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...codelets.elementwise import Elementwise
from ...codelets.expression import Expression
from ...dialects import vertex
from ...dialects.module import target_of
from ...dialects.overwrites import blocks_of
from ...dialects.vertex import ExchangeOp, RunOp, has_addresses, layout_of
from ..rewriting import replace_op

_KEPT_SHARE = 0.003
"""The part of the room for temporaries that results which are kept for later may take."""
_LARGEST_PART = 0.25
"""The part of that which one result may take."""


def _overwrites(run: RunOp, exchange: ExchangeOp) -> bool:
    return run.inplace is not None and run.operands[run.inplace.data] is exchange.result


def _can_be_shared(exchange: ExchangeOp) -> bool:
    """Whether only vertices read the result, and those that overwrite it need not do so."""
    return bool(exchange.operands) and all(
        isinstance(run := use.operation, RunOp)
        and run.parent is exchange.parent
        and vertex.HAND_PLACED not in run.attributes
        and (
            isinstance(run.codelet.data, Elementwise | Expression) or not _overwrites(run, exchange)
        )
        for use in exchange.result.uses
    )


def plan_reuse(ops: list[Operation], kept_bytes: float) -> list[list[ExchangeOp]]:
    """The groups of equal exchanges whose first can serve all, in `kept_bytes` at a time."""
    equal: dict[Hashable, list[ExchangeOp]] = defaultdict(list)
    for op in (op for op in ops if isinstance(op, ExchangeOp)):
        if layout_of(op.result).tile_bytes <= _LARGEST_PART * kept_bytes and _can_be_shared(op):
            equal[tuple(op.operands), op.result.type, op.pieces, op.fill, op.rows, op.axis].append(
                op
            )
    position = {op: number for number, op in enumerate(ops)}
    groups: list[list[ExchangeOp]] = []
    kept: list[list[ExchangeOp]] = []
    for group in (group for group in equal.values() if len(group) > 1):
        kept = [other for other in kept if position[other[-1]] > position[group[0]]]
        if sum(layout_of(each[0].result).tile_bytes for each in (*kept, group)) <= kept_bytes:
            kept.append(group)
            groups.append(group)
    return groups


@dataclass(frozen=True)
class VertexReuseExchanges(ModulePass):
    """Keeps the result of a small exchange, where later ones would bring the same data again.

    Each layer of a decoder thus finds the mask, the angles and the cache's slots on its tiles.
    `memory_share` bounds the memory that this may cost. An allocated program stays as it is.
    """

    name = "vertex-reuse-exchanges"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if has_addresses(op):
            return
        kept_bytes = _KEPT_SHARE * self.memory_share * target_of(op).tile_bytes
        for block in list(blocks_of(op)):
            for first, *later in plan_reuse(list(block.ops), kept_bytes):
                for exchange in later:
                    replace_op(exchange, [first.result])
                for run in (use.operation for use in first.result.uses):
                    if isinstance(run, RunOp) and _overwrites(run, first):
                        run.set(inplace=None)
