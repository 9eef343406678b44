"""When the variables of a vertex program are live, and which of them share storage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ..dialects.base import yielded
from ..dialects.host import CodeOp
from ..dialects.module import chip_of, target_of
from ..dialects.vertex import (
    CallOp,
    ExchangeOp,
    FunctionOp,
    Layout,
    LoopOp,
    ParameterOp,
    RunOp,
    TransferOp,
    VariableType,
    VertexOp,
    YieldOp,
    layout_of,
)


def uses_within(op: Operation) -> Sequence[SSAValue]:
    """Returns the values that `op` reads, and those that the ops in its regions read."""
    if op.regions:
        return [value for inner in op.walk() for value in _read_by(inner)]
    return _read_by(op)


def _read_by(op: Operation) -> Sequence[SSAValue]:
    return op.sent if isinstance(op, TransferOp) else op.operands


def dying_values(block: Block) -> dict[Operation, list[SSAValue]]:
    """Returns, for each op of `block`, the block's variables that nothing reads after that op."""
    last: dict[SSAValue, Operation | None] = dict.fromkeys(block.args, block.first_op)
    dying: dict[Operation, list[SSAValue]] = {}
    for op in block.ops:
        dying[op] = []
        for value in uses_within(op):
            if value in last:
                last[value] = op
        for value in op.results:
            last[value] = op
    for value, op in last.items():
        if op is not None and isinstance(value.type, VariableType):
            dying[op].append(value)
    return dying


def is_permanent(value: SSAValue) -> bool:
    """Returns whether a variable is always live, as constants and parameters are."""
    return isinstance(value.owner, VertexOp) and value.owner.is_permanent


def is_protected(value: SSAValue) -> bool:
    """Returns whether a variable must never be overwritten, as the next run needs it unchanged."""
    return is_permanent(value) and not (
        isinstance(value.owner, ParameterOp) and value.owner.is_assigned
    )


def address_of(value: SSAValue) -> int:
    """Returns the address of a variable in an allocated program."""
    op = value.owner
    if isinstance(op, Block):
        op = op.parent_op()
        if isinstance(op, LoopOp) and value in op.carried:
            value = op.results[list(op.carried).index(value)]
    assert isinstance(op, VertexOp) and op.addresses is not None
    return op.addresses.data[list(op.variables).index(value)]


class Arrival(NamedTuple):
    """The result of an exchange that a loop's body yields, perhaps after updates in place."""

    result: SSAValue
    carried: SSAValue
    """The argument of the body that it becomes."""
    is_vacant: bool
    """Whether nothing needs that argument's memory by then, so that the exchange can write it."""


def arrivals(loop: LoopOp) -> Iterator[Arrival]:
    """Yields an `Arrival` for each carried value that an exchange in the body makes anew."""
    block = loop.body.block
    position = {op: number for number, op in enumerate(block.ops)}
    last_reader = {value: op for op, dying in dying_values(block).items() for value in dying}

    def last_use_of_memory(value: SSAValue) -> int:
        while True:
            op = last_reader[value]
            if isinstance(op, LoopOp) and value in op.operands:
                value = op.results[op.operands.index(value)]
            elif _updated(op) is value:
                value = op.results[0]
            else:
                return position[op]

    for carried, value in zip(loop.carried, yielded(loop.body, YieldOp), strict=True):
        while isinstance(value, OpResult) and not value.index and (older := _updated(value.op)):
            value = older
        if isinstance(op := value.owner, ExchangeOp) and op.parent is block:
            yield Arrival(value, carried, last_use_of_memory(carried) < position[op])


def _updated(op: Operation) -> SSAValue | None:
    """Returns the operand that `op` asks to overwrite with its first result, if there is one."""
    return op.operands[op.inplace.data] if isinstance(op, RunOp) and op.inplace else None


@dataclass(eq=False)
class Buffer:
    """A piece of tile memory, and the variables that occupy it one after another."""

    values: list[SSAValue]
    spans: list[list[int]]
    """The first and last step of each live range. A function's buffers have one for each call."""
    permanent: bool = False

    @property
    def layout(self) -> Layout:
        return layout_of(self.values[0])


class Liveness:
    """The buffers of a vertex program, and the steps during which each is live.

    `steps` lists the ops in order, with a loop's body once and a function's body at each call. If
    the program `is_allocated`, variables share a buffer only where their addresses are equal too,
    which those written by hand need not be.
    """

    def __init__(self, module: ModuleOp, is_allocated: bool = True) -> None:
        self._is_allocated = is_allocated
        self.steps: list[Operation] = []
        self.buffers: list[Buffer] = []
        self.illegal_inplace: list[RunOp] = []
        """The ops that ask to overwrite an operand which is still needed, and so cannot."""
        self._buffer_of: dict[SSAValue, Buffer] = {}
        self._lands_in: dict[Operation | Block, SSAValue] = {}
        """For an exchange that writes a loop's carried variable directly, that variable."""
        self._visit(module.body.block)
        each, computing = chip_of(module).tiles, target_of(module).tiles
        for buffer in self.buffers:
            # The host uses what lies on an I/O tile while any step runs.
            is_streamed = computing < each and buffer.layout.tile_span[0] % each >= computing
            if buffer.permanent or is_streamed:
                buffer.spans = [[0, len(self.steps) - 1]]

    def _visit(self, block: Block) -> None:
        for op, dying in dying_values(block).items():
            self.steps.append(op)
            reusable = [value for value in dying if not is_protected(value)]
            if isinstance(op, LoopOp):
                self._visit_loop(op, reusable)
            elif isinstance(op, FunctionOp):
                if not any(isinstance(use.operation, CallOp) for use in op.function.uses):
                    self._visit_function(op)  # its variables need addresses all the same
            elif not isinstance(op, CodeOp):
                variables = (r for r in op.results if isinstance(r.type, VariableType))
                for number, result in enumerate(variables):
                    self._define(result, None if number else self._overwritten(op, reusable))
                if isinstance(op, CallOp):
                    self._visit_function(op.callee)
                for region in op.regions:
                    self._visit(region.block)
            for value in dying:
                self._extend(value)

    def _overwritten(self, op: Operation, reusable: list[SSAValue]) -> SSAValue | None:
        if not isinstance(op, RunOp) or op.inplace is None:
            return self._lands_in.get(op)
        if (operand := op.operands[op.inplace.data]) in reusable:
            return operand
        self.illegal_inplace.append(op)
        return None

    def _visit_function(self, op: FunctionOp) -> None:
        for argument in op.variables:
            self._define(argument, None)
        self._visit(op.body.block)

    def _visit_loop(self, op: LoopOp, reusable: list[SSAValue]) -> None:
        uses, may_go = Counter(uses_within(op)), set(reusable)
        for initial, carried, result in zip(op.operands, op.carried, op.results, strict=True):
            self._define(result, initial if initial in may_go and uses[initial] == 1 else None)
            self._define(carried, result)
        self._define(op.iteration, None)
        if not op.micro_batches:  # the host may read a pipeline's variables during any step
            self._lands_in.update({a.result.owner: a.carried for a in arrivals(op) if a.is_vacant})
        self._visit(op.body.block)
        for value in op.variables:
            self._extend(value)

    def _define(self, value: SSAValue, after: SSAValue | None) -> None:
        """Starts the live range of `value`, in the buffer of `after` or else in a new one."""
        step = len(self.steps) - 1
        if after is not None and self._is_allocated and address_of(after) != address_of(value):
            after = None
        if value in self._buffer_of:
            if after is None:
                self._buffer_of[value].spans.append([step, step])
            return
        if after is None:
            self.buffers.append(buffer := Buffer([], [[step, step]], is_permanent(value)))
        else:
            buffer = self._buffer_of[after]
        buffer.values.append(value)
        self._buffer_of[value] = buffer

    def _extend(self, value: SSAValue) -> None:
        """Extends the live range of `value` to the current step."""
        self._buffer_of[value].spans[-1][1] = len(self.steps) - 1
