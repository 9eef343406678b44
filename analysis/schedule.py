"""Orders the ops of a block so that few bytes are live at once."""

import heapq
from collections.abc import Container, Sequence
from itertools import accumulate

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ..dialects import ipu
from ..dialects.effects import is_pure
from ..dialects.overwrites import is_alias, reads_of
from ..dialects.types import bytes_of


class Dependencies:
    """The dependency graph of a block's ops, which are numbered in their current order."""

    def __init__(self, block: Block) -> None:
        self.ops = list(block.ops)
        self.number = {op: number for number, op in enumerate(self.ops)}
        self.is_alias = [is_alias(op) for op in self.ops]
        self.reads = [list(dict.fromkeys(reads_of(op))) for op in self.ops]
        self.readers: dict[SSAValue, list[int]] = {argument: [] for argument in block.args}
        self.bytes: dict[SSAValue, int] = {argument: bytes_of(argument) for argument in block.args}
        self.result_bytes: list[int] = []
        """The bytes of each op's results."""
        self.predecessors: list[list[int]] = []
        """For each op: its operands' producers and, if it has effects, the last op with effects."""
        producer: dict[SSAValue, int] = {}
        last_effect: list[int] = []
        for number, op in enumerate(self.ops):
            reads = self.reads[number] = [x for x in self.reads[number] if x in self.readers]
            for value in reads:
                self.readers[value].append(number)
            predecessors = [
                producer[value] for value in (*op.operands, *reads) if value in producer
            ]
            if op is block.last_op and op.has_trait(IsTerminator):
                predecessors = list(range(number))
            elif not is_pure(op):
                predecessors, last_effect = last_effect + predecessors, [number]
            self.predecessors.append(list(dict.fromkeys(predecessors)))
            is_free = self.is_alias[number] or type(op) in (ipu.ConstantOp, ipu.ParameterOp)
            result_bytes = 0
            for result in op.results:
                producer[result], self.readers[result] = number, []
                self.bytes[result] = size = 0 if is_free else bytes_of(result)
                result_bytes += size
            self.result_bytes.append(result_bytes)

    def peak(self, order: Sequence[int], in_place: Container[Operation] = ()) -> int:
        """Returns the most bytes that are live at once in `order`, beyond the block's arguments."""
        end: dict[SSAValue, int] = {}
        change = [0] * (len(order) + 1)
        for step in reversed(range(len(order))):
            number = order[step]
            op, until = self.ops[number], step
            for result in op.results:
                last = end.pop(result, step)
                change[last + 1] -= self.bytes[result]
                until = last if self.is_alias[number] else step
            change[step + (op in in_place)] += self.result_bytes[number]
            for value in self.reads[number]:
                if end.get(value, -1) < until:
                    end[value] = until
        for argument, last in end.items():
            change[last + 1] -= self.bytes[argument]
        return max(accumulate(change))


def plan_schedule(block: Block) -> list[Operation]:
    """Returns the block's ops in whichever of three orders has the lowest peak memory.

    The current order wins a tie.
    """
    graph = Dependencies(block)
    on_demand = _depth_first(graph)
    orders = (range(len(graph.ops)), on_demand, _freeing_first(graph, on_demand))
    return [graph.ops[number] for number in min(orders, key=graph.peak)]


def _depth_first(graph: Dependencies) -> list[int]:
    """Returns an order that runs each op as late as it can.

    As in Sethi and Ullman's algorithm, the operand that needs the most memory is computed first.
    """
    need: list[int] = []
    operands: list[list[int]] = []
    for number, predecessors in enumerate(graph.predecessors):
        if len(predecessors) > 1:
            predecessors = sorted(
                predecessors, key=lambda earlier: graph.result_bytes[earlier] - need[earlier]
            )
        peak = held = 0
        for earlier in predecessors:
            peak, held = max(peak, held + need[earlier]), held + graph.result_bytes[earlier]
        need.append(max(peak, held + graph.result_bytes[number]))
        operands.append(predecessors)
    awaited = {earlier for predecessors in graph.predecessors for earlier in predecessors}
    stack = [number for number in reversed(range(len(need))) if number not in awaited]
    order: list[int] = []
    seen: set[int] = set()
    while stack:
        if (number := stack.pop()) < 0:
            order.append(~number)
        elif number not in seen:
            seen.add(number)
            stack += [~number, *reversed(operands[number])]
    return order


def _freeing_first(graph: Dependencies, base: Sequence[int]) -> list[int]:
    """Returns the order `base`, with each op moved up once it frees as much as it allocates."""
    rank = {number: position for position, number in enumerate(base)}
    waiting = [len(predecessors) for predecessors in graph.predecessors]
    successors: list[list[int]] = [[] for _ in base]
    for number, predecessors in enumerate(graph.predecessors):
        for earlier in predecessors:
            successors[earlier].append(number)
    unread = {value: set(readers) for value, readers in graph.readers.items()}
    held, frees = dict(graph.bytes), [0] * len(base)
    ready = [(True, rank[number]) for number in base if not waiting[number]]
    order: dict[int, None] = {}

    def offer(number: int) -> None:
        if not waiting[number]:
            heapq.heappush(ready, (graph.result_bytes[number] > frees[number], rank[number]))

    def credit_last_reader(value: SSAValue) -> None:
        if len(unread[value]) == 1:
            (reader,) = unread[value]
            frees[reader] += held[value]
            offer(reader)

    while ready:
        if (number := base[heapq.heappop(ready)[1]]) in order:
            continue
        order[number] = None
        for value in graph.reads[number]:
            unread[value].remove(number)
            credit_last_reader(value)
        for result in graph.ops[number].results:
            if graph.is_alias[number]:
                held[result] = frees[number]
            credit_last_reader(result)
        for successor in successors[number]:
            waiting[successor] -= 1
            offer(successor)
    return list(order)
