"""When the variables of a vertex program are live, and which of them share storage."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects.vertex import Layout, LoopOp, RunOp, VertexOp, layout_of


def uses_within(op: Operation) -> Iterator[SSAValue]:
    """The operands of `op`, and of the ops in its regions."""
    for inner in op.walk() if op.regions else (op,):
        yield from inner.operands


def deaths(block: Block) -> dict[Operation, list[SSAValue]]:
    """For each op, the values of `block` that nothing reads after it."""
    last: dict[SSAValue, Operation | None] = dict.fromkeys(block.args, block.first_op)
    for op in block.ops:
        last.update((value, op) for value in uses_within(op) if value in last)
        last.update(dict.fromkeys(op.results, op))
    dying: dict[Operation, list[SSAValue]] = {op: [] for op in block.ops}
    for value, op in last.items():
        if op is not None:
            dying[op].append(value)
    return dying


def is_permanent(value: SSAValue) -> bool:
    return isinstance(value.owner, VertexOp) and value.owner.is_permanent


def address_of(value: SSAValue) -> int:
    """Of a variable in an allocated program."""
    op = value.owner
    if isinstance(op, Block):
        op = op.parent_op()
        if isinstance(op, LoopOp) and value in op.carried:
            value = op.results[list(op.carried).index(value)]
    assert isinstance(op, VertexOp) and op.addresses is not None
    return op.addresses.data[list(op.variables).index(value)]


@dataclass(eq=False)
class Buffer:
    """Variables that follow each other at one address, from step `first` to step `last`."""

    values: list[SSAValue]
    first: int
    last: int
    permanent: bool = False

    @property
    def layout(self) -> Layout:
        return layout_of(self.values[0])


class Liveness:
    """The program as numbered steps, in which a loop's body appears once."""

    def __init__(self, module: ModuleOp) -> None:
        self.steps: list[Operation] = []
        self.buffers: list[Buffer] = []
        self.refused_inplace: list[RunOp] = []
        """Ops that ask for the address of an operand which is still needed."""
        self._buffer_of: dict[SSAValue, Buffer] = {}
        self._visit(module.body.block)
        for buffer in self.buffers:
            if buffer.permanent:
                buffer.first, buffer.last = 0, len(self.steps) - 1

    def _visit(self, block: Block) -> None:
        for op, dying in deaths(block).items():
            self.steps.append(op)
            reusable = [value for value in dying if not is_permanent(value)]
            if isinstance(op, LoopOp):
                self._visit_loop(op, reusable)
            else:
                for number, result in enumerate(op.results):
                    self._define(result, None if number else self._overwritten(op, reusable))
            for value in dying:
                self._extend(value)

    def _overwritten(self, op: Operation, reusable: list[SSAValue]) -> SSAValue | None:
        if not isinstance(op, RunOp) or op.inplace is None:
            return None
        if (operand := op.operands[op.inplace.data]) in reusable:
            return operand
        self.refused_inplace.append(op)
        return None

    def _visit_loop(self, op: LoopOp, reusable: list[SSAValue]) -> None:
        uses = list(uses_within(op))
        for initial, carried, result in zip(op.operands, op.carried, op.results, strict=True):
            self._define(
                result, initial if initial in reusable and uses.count(initial) == 1 else None
            )
            self._define(carried, result)
        self._define(op.iteration, None)
        self._visit(op.body.block)
        for value in op.variables:
            self._extend(value)

    def _define(self, value: SSAValue, after: SSAValue | None) -> None:
        if after is None:
            step = len(self.steps) - 1
            self.buffers.append(buffer := Buffer([], step, step, is_permanent(value)))
        else:
            buffer = self._buffer_of[after]
        buffer.values.append(value)
        self._buffer_of[value] = buffer

    def _extend(self, value: SSAValue) -> None:
        self._buffer_of[value].last = len(self.steps) - 1
