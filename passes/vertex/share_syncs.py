"""The `vertex-share-syncs` pass."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import vertex
from ...dialects.module import ipu_of, target_of
from ...dialects.overwrites import blocks_of
from ...dialects.vertex import ExchangeOp, RunOp, has_addresses, layout_of

_LOOKAHEAD = 32
"""How many ops ahead an op may come from."""
_EARLY_SHARE = 0.006
"""The part of the room for temporaries that results which come early may take."""


def _is_source(op: Operation) -> bool:
    """Whether `op` gives a variable that is there from the start of the run."""
    return isinstance(op, vertex.ConstantOp | vertex.InputOp | vertex.ParameterOp)


def _is_movable(op: Operation) -> bool:
    if isinstance(op, RunOp):
        return (
            vertex.HAND_PLACED not in op.attributes and op.compute_set() == [op] and op.starts_set
        )
    return isinstance(op, ExchangeOp) or _is_source(op)


def _prerequisites(ops: Sequence[Operation]) -> dict[Operation, set[Operation]]:
    """For each op, those that make its operands, and those that read what it overwrites."""
    members, before = set(ops), dict[Operation, set[Operation]]()
    readers = defaultdict[SSAValue, list[Operation]](list)
    for op in ops:
        before[op] = {x.owner for x in op.operands if isinstance(x.owner, Operation)} & members
        if isinstance(op, RunOp) and op.inplace is not None:
            before[op].update(readers[op.operands[op.inplace.data]])
        for operand in op.operands:
            readers[operand].append(op)
    return before


def plan_supersteps(ops: Sequence[Operation], early_bytes: float) -> list[Operation]:
    """An order of `ops` in which exchanges that do not depend on each other follow each other.

    The ops keep their order, except that whenever the program turns from exchanging to computing
    or back, it first takes the later ops of the same kind that are ready. Their results may take
    `early_bytes` on a tile until their old place is reached.
    """
    before, order = _prerequisites(ops), dict[Operation, None]()
    early: dict[Operation, int] = {}
    place = {op: position for position, op in enumerate(ops)}
    computed = {op: {x for x in others if not _is_source(x)} for op, others in before.items()}

    def take_ready(kind: type[Operation], start: int, arriving: set[Operation]) -> None:
        done = order.keys()
        for op in ops[start : start + _LOOKAHEAD]:
            if op in order or not isinstance(op, kind) or not computed[op] <= done:
                continue
            if not before[op].isdisjoint(arriving):
                continue
            waits_for = [other for other in before[op] if other not in order]
            overwrites = isinstance(op, RunOp) and op.inplace is not None
            size = sum(layout_of(y).tile_bytes for y in op.results[overwrites:])
            size += sum(_input_bytes(other) for other in waits_for)
            if sum(early.values()) + size <= early_bytes:
                order.update(dict.fromkeys([*sorted(waits_for, key=place.__getitem__), op]))
                early[op] = size
                arriving.update([op] if kind is ExchangeOp else [])

    arriving: set[Operation] = set()
    for position, op in enumerate(ops):
        early.pop(op, None)
        if op in order:
            continue
        if arriving and (isinstance(op, RunOp) or not before[op].isdisjoint(arriving)):
            take_ready(ExchangeOp, position, arriving)
            arriving = set()
        if isinstance(op, ExchangeOp):
            if not arriving:
                take_ready(RunOp, position, set())
            arriving.add(op)
        order[op] = None
    return list(order)


def _input_bytes(op: Operation) -> int:
    return layout_of(op.result).tile_bytes if isinstance(op, vertex.InputOp) else 0


@dataclass(frozen=True)
class VertexShareSyncs(ModulePass):
    """Moves small exchanges, and the vertices that feed them, up to the exchanges before them.

    Exchanges that follow each other share one sync. `memory_share` bounds the memory that this may
    cost. An allocated program stays as it is, since its addresses rely on its order.
    """

    name = "vertex-share-syncs"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if has_addresses(op):
            return
        early_bytes = _EARLY_SHARE * self.memory_share * target_of(op).tile_bytes
        for block in list(blocks_of(op)):
            order: list[Operation] = []
            for (movable, _), group in groupby(block.ops, lambda x: (_is_movable(x), ipu_of(x))):
                ops = list(group)
                order += plan_supersteps(ops, early_bytes) if movable else ops
            if order != list(block.ops):
                block.add_ops([block.detach_op(inner) for inner in order])
