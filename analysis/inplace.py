"""Decides which operand each elementwise op overwrites, and in what order the ops then run."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from ..dialects.ipu import AssignOp, ElementwiseOp, ParameterOp
from ..dialects.overwrites import Blocker, Storage, is_alias, reordered_source
from .schedule import Dependencies

_SEARCH_LIMIT = 64
"""The most ops that one search may visit. It keeps the planning time linear."""

_Blockers: TypeAlias = dict[ElementwiseOp, list[Blocker | None]]


class InplacePlan(NamedTuple):
    """An order for a block's ops, and the operand that each in-place op overwrites."""

    order: list[Operation]
    chosen: dict[ElementwiseOp, int]
    """For each op that works in place, the position of the operand that it overwrites."""
    blockers: _Blockers
    """For each operand of each elementwise op, why it cannot be overwritten, or None if it can."""


def plan_inplace(block: Block) -> InplacePlan:
    """Returns the in-placing plan for `block`.

    The other readers of an operand move ahead of the op that would overwrite it, unless that would
    raise the block's peak memory.
    """
    given = _plan_for(block, list(block.ops))
    if not any(Blocker.READ_LATER in blockers for blockers in given.blockers.values()):
        return given
    graph = Dependencies(block)
    order = _ReaderHoister(graph, given).order()
    if order == (unmoved := list(range(len(order)))):
        return given
    moved = _plan_for(block, [graph.ops[number] for number in order])
    gains = len(moved.chosen) > len(given.chosen) or _score(moved) > _score(given)
    is_no_worse = graph.peak(order, moved.chosen) <= graph.peak(unmoved, given.chosen)
    return moved if gains and is_no_worse else given


def _score(plan: InplacePlan) -> tuple[int, float]:
    """Returns how many parameters the plan updates in place, and the sum of its priorities."""
    sources = (reordered_source(op.operands[number]).owner for op, number in plan.chosen.items())
    updates = sum(isinstance(source, ParameterOp) for source in sources)
    return updates, sum(op.priority(number) for op, number in plan.chosen.items())


def _preference(op: ElementwiseOp, number: int) -> tuple[bool, float]:
    """Returns a sort key for overwriting operand `number`: the op's own request, then priority."""
    return op.inplace is not None and op.inplace.data == number, op.priority(number)


def _plan_for(block: Block, order: list[Operation]) -> InplacePlan:
    """Returns the best plan that keeps the ops in `order`."""
    storage = Storage(block, order)
    blockers: _Blockers = {}
    chosen: dict[ElementwiseOp, int] = {}
    for op in order:
        if isinstance(op, ElementwiseOp):
            blockers[op] = [storage.blocker(op, number) for number in range(len(op.operands))]
            if free := [number for number, why in enumerate(blockers[op]) if why is None]:
                chosen[op] = max(free, key=lambda number, op=op: _preference(op, number))
    for op, number in _update_chains(order, blockers, (None, Blocker.PARAMETER)).items():
        chosen[op], blockers[op][number] = number, None
    return InplacePlan(order, chosen, blockers)


def _update_chains(
    order: Sequence[Operation], blockers: _Blockers, passable: Sequence[Blocker | None]
) -> dict[ElementwiseOp, int]:
    """Returns the ops that lead from a parameter to its assign, each with its operand on the path.

    The path crosses only operands whose blocker is in `passable`.
    """
    chains: dict[ElementwiseOp, int] = {}
    for assign in (op for op in order if isinstance(op, AssignOp)):
        parameter, new = assign.operands[0], reordered_source(assign.operands[1])
        writer: dict[SSAValue, tuple[ElementwiseOp, int]] = {}
        found = [new]
        for value in found:
            if parameter in writer or len(found) > _SEARCH_LIMIT:
                break
            if isinstance(op := value.owner, ElementwiseOp) and op not in chains:
                for number, why in enumerate(blockers[op]):
                    source = reordered_source(op.operands[number])
                    if why in passable and source not in writer:
                        writer[source] = op, number
                        found.append(source)
        value = parameter
        while value in writer:
            op, chains[op] = writer[value]
            value = op.result
    return chains


class _ReaderHoister:
    """Reorders a block, so that an operand's other readers precede the op that overwrites it."""

    def __init__(self, graph: Dependencies, given: InplacePlan) -> None:
        self.graph, self.given = graph, given
        passable = (None, Blocker.PARAMETER, Blocker.READ_LATER)
        self.updates = _update_chains(given.order, given.blockers, passable)
        self.placed: dict[int, None] = {}

    def order(self) -> list[int]:
        """Returns the numbers of the ops in their new order."""
        for number, op in enumerate(self.graph.ops):
            if number in self.placed:
                continue
            if isinstance(op, ElementwiseOp):
                for operand in self._preferred_operands(op):
                    readers = self._later_readers(op, operand)
                    if readers is not None and (moved := self._with_producers(readers, number)):
                        self.placed.update(dict.fromkeys(moved))
                        break
            self.placed[number] = None
        return list(self.placed)

    def _preference(self, op: ElementwiseOp, number: int) -> tuple[bool, bool, float]:
        return self.updates.get(op) == number, *_preference(op, number)

    def _preferred_operands(self, op: ElementwiseOp) -> list[int]:
        """Returns the operands, read later, that `op` would rather overwrite, the best first."""
        wanted = [n for n, why in enumerate(self.given.blockers[op]) if why is Blocker.READ_LATER]
        if (has := self.given.chosen.get(op)) is not None:
            wanted = [n for n in wanted if self._preference(op, n) > self._preference(op, has)]
        if op not in self.updates:
            sources = [reordered_source(operand).owner for operand in op.operands]
            wanted = [n for n in wanted if not isinstance(sources[n], ParameterOp)]
        return sorted(wanted, key=lambda n: self._preference(op, n), reverse=True)

    def _later_readers(self, writer: ElementwiseOp, operand: int) -> list[int] | None:
        """Returns the ops not yet placed that read the storage of an operand of `writer`.

        Returns None if they are too many, or if one has as good a claim to overwrite it.
        """
        graph, readers = self.graph, list[int]()
        values = [writer.operands[operand]]
        for value in values:
            if len(values) > _SEARCH_LIMIT:
                return None
            values += value.owner.operands if is_alias(value.owner) else ()
        values = [value for value in values if not is_alias(value.owner)]
        visits = 0
        for value in values:
            for number in reversed(graph.readers[value]):
                if (visits := visits + 1) > _SEARCH_LIMIT:
                    return None
                reader = graph.ops[number]
                if graph.is_alias[number]:
                    values.append(reader.results[0])
                elif number not in self.placed and reader is not writer:
                    if self._has_claim(reader, value, self._preference(writer, operand)):
                        return None
                    readers.append(number)
        return readers

    def _has_claim(self, op: Operation, value: SSAValue, rank: tuple[bool, bool, float]) -> bool:
        if not isinstance(op, ElementwiseOp) or (number := self.given.chosen.get(op)) is None:
            return False
        return op.operands[number] is value and self._preference(op, number) >= rank

    def _with_producers(self, readers: list[int], writer: int) -> list[int] | None:
        """Returns `readers` and the ops that they depend on, or None if `writer` is among those.

        It also returns None if they are too many.
        """
        found = set(readers)
        pending = list(found)
        while pending:
            if (
                len(predecessors := self.graph.predecessors[pending.pop()]) + len(found)
                > _SEARCH_LIMIT
            ):
                return None
            if writer in predecessors:
                return None
            new = [
                number
                for number in predecessors
                if number not in self.placed and number not in found
            ]
            found.update(new)
            pending += new
        return sorted(found)
