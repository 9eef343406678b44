"""The `ipu-merge-collectives` pass."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import ipu
from ...dialects.attributes import Text
from ...dialects.base import values_read_by, yielded
from ...dialects.effects import is_pure
from ...dialects.module import Node, ipu_of, node_of, target_of
from ...dialects.naming import node_among
from ...dialects.origins import OPTIMIZER, stepped_weight
from ...dialects.overwrites import blocks_of
from ...dialects.replicas import SLICES
from ...dialects.types import bytes_of, spec_of
from ..rewriting import replace_op
from .support.collective_names import collective_node

_BUFFER_SHARE = 0.25
"""The share of the room for temporaries that the operands of one collective may take."""

Group: TypeAlias = tuple[Operation, ...]


def _can_merge(op: Operation) -> bool:
    """Whether `op` is a collective that uses the links. Those within a sliced layer cannot wait."""
    if not isinstance(op, ipu.CollectiveOp) or op.operator.data == "local":
        return False
    return op.group.data != SLICES or stepped_weight(op) is not None


def _kind(op: Operation) -> Hashable | None:
    """Returns what ops must share to merge, or None for an op that merges with no other."""
    if isinstance(op, ipu.PeriodicOp) and any(map(_can_merge, op.body.ops)):
        return op.condition, op.period, ipu_of(op)
    if _can_merge(op):
        return type(op), frozenset(op.properties.items()), spec_of(op.operands[0]).dtype, ipu_of(op)
    return None


def _predecessors(block: Block) -> dict[Operation, list[Operation]]:
    """Returns the ops that each op must follow.

    Collectives may change places, as they do so on all replicas alike, and so may assignments.
    """
    before: dict[Operation, list[Operation]] = {}
    last_effect: list[Operation] = []
    for op in block.ops:
        owners = (value.owner for value in values_read_by(op))
        before[op] = [x for x in owners if isinstance(x, Operation) and x.parent is block]
        if isinstance(op, ipu.YieldOp):
            before[op] = [other for other in before if other is not op]
        elif not (isinstance(op, ipu.CollectiveOp | ipu.AssignOp) or _kind(op) or is_pure(op)):
            before[op], last_effect = before[op] + last_effect, [op]
    return before


def _buckets(ops: Sequence[Operation], limit: float) -> Iterator[Group]:
    """Cuts `ops` into runs that each send at most `limit` bytes, unless one op alone sends more."""
    bucket, held = list[Operation](), 0
    for op in ops:
        size = sum(bytes_of(x) for inner in filter(_can_merge, op.walk()) for x in inner.operands)
        if bucket and held + size > limit:
            yield tuple(bucket)
            bucket, held = [], 0
        bucket.append(op)
        held += size
    yield tuple(bucket)


def plan_merges(block: Block, limit: float) -> list[Group]:
    """Returns all ops of `block` in a new order, with those that are to become one in a group.

    Collectives of one kind merge if equally many others lie on the way to each, so that none needs
    another's result. An op moves only if it must wait for a merged one.
    """
    before, position = _predecessors(block), {op: n for n, op in enumerate(block.ops)}
    depth, alike = dict[Operation, int](), defaultdict[Hashable, list[Operation]](list)
    for op, earlier in before.items():
        depth[op] = max((depth[x] for x in earlier), default=0)
        if (kind := _kind(op)) is not None:
            depth[op] += 1
            alike[kind, depth[op]].append(op)
    group_of: dict[Operation, Group] = {op: (op,) for op in before}
    for group in (group for ops in alike.values() for group in _buckets(ops, limit)):
        group_of.update(dict.fromkeys(group, group))
    sorter, ready, order = TopologicalSorter[Operation](), list[tuple[int, Group]](), list[Group]()
    for op, earlier in before.items():
        sorter.add(group_of[op][-1], *(group_of[x][-1] for x in earlier))
    sorter.prepare()
    while sorter:
        for last in sorter.get_ready():
            heapq.heappush(ready, (position[last], group_of[last]))
        order.append(group := heapq.heappop(ready)[1])
        sorter.done(group[-1])
    return order


def _merged(group: Group) -> Operation:
    """Returns one op with the operands, the results and any bodies of all in `group`."""
    first = group[0]
    if not isinstance(first, ipu.PeriodicOp):
        assert isinstance(first, ipu.CollectiveOp)
        return type(first).of(*(x for op in group for x in op.operands), **first.settings())
    body, final = Block(), [x for op in group for x in yielded(op.regions[0], ipu.YieldOp)]
    body.add_op(end := ipu.YieldOp.of(*final))
    end.location, end.attributes = first.location, dict(first.attributes)
    for old in (op.regions[0].block for op in group):
        for argument in old.args:
            argument.replace_all_uses_with(body.insert_arg(argument.type, len(body.args)))
        *work, old_end = old.ops
        Rewriter.erase_op(old_end)
        body.insert_ops_before(list(map(old.detach_op, work)), end)
    initial = (x for op in group for x in op.operands[1:])
    return ipu.PeriodicOp.of(first.condition, *initial, regions=[Region(body)], period=first.period)


def _node_of_merged(group: Group) -> Node:
    if collectives := [op for op in group if isinstance(op, ipu.CollectiveOp)]:
        return collective_node(collectives)
    return node_among(map(node_of, group), f"{len(group)} weights", node_of(group[0]).op)


def _merge(block: Block, groups: Sequence[Group]) -> None:
    for group in groups:
        first, *others = group
        if not others:
            block.add_op(block.detach_op(first))
            continue
        block.add_op(new := _merged(group))
        new.attributes = dict(first.attributes)
        new.location = _node_of_merged(group).location()
        if OPTIMIZER in new.attributes:
            new.attributes[OPTIMIZER] = Text("")
        results = iter(new.results)
        for op in group:
            replace_op(op, [next(results) for _ in op.results])


@dataclass(frozen=True)
class IpuMergeCollectives(ModulePass):
    """Merges collectives that do not depend on each other, so that they share a ring's latency.

    They must agree in their kind, group, element type and IPU. One takes at most a quarter of the
    `memory_share` of its IPU. The `ipu.periodic` ops around the steps of several weights merge
    first, so that their collectives can.

        %a = ipu.replicated_all_reduce %x
        %s = ipu.sub %v, %a                 ->    %a, %b = ipu.replicated_all_reduce %x, %y
        %b = ipu.replicated_all_reduce %y         %s = ipu.sub %v, %a
    """

    name = "ipu-merge-collectives"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not any(map(_can_merge, op.walk())):
            return
        target = target_of(op)
        limit = _BUFFER_SHARE * self.memory_share * target.tiles * target.data_bytes
        for block in blocks_of(op):
            if sum(_kind(inner) is not None for inner in block.ops) > 1:
                _merge(block, plan_merges(block, limit))
