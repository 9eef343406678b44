"""Translates a vertex program into the fast run's instructions.

Each variable becomes a whole numpy array in a numbered register, and most exchanges become views.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, singledispatchmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ...analysis.cycles import cycles_by_op
from ...analysis.liveness import dying_values, uses_within
from ...codelets.expression import Expression
from ...dialects import vertex
from ...dialects.blobs import compact
from ...dialects.host import FunctionOp, HostStepOp
from ...dialects.state import state_of
from ...dialects.vertex import layout_of
from ...dialects.views import Broadcast, apply_chain
from ...errors import ExecutionError
from ...target.dtypes import Array
from ..common import ExchangeAssembler
from ..in_place import pliable_parameters, updates_in_place
from ..overflow import OverflowCheck
from ..state import Host
from .halves import storage_dtype, to_storage_dtype
from .instructions import (
    HOST,
    REGISTERS,
    Body,
    Instruction,
    Registers,
    branch,
    copy,
    execute,
    invoke,
    loop,
    unwrap,
)
from .kernels import kernel_for
from .ownership import Ownership

if TYPE_CHECKING:
    from ..kernels.compiler import GroupCompiler
    from ..kernels.schedule import Group

_HEAP_BYTES = 31 << 20


def _keep_heap() -> None:
    """Makes glibc reuse freed arrays, by allocating and freeing one large block.

    glibc then keeps smaller blocks on its heap. Otherwise each temporary is new memory from the
    operating system, whose page faults cost more than the arithmetic on it.
    """
    np.empty(_HEAP_BYTES, np.uint8)


def _identity(array: Array) -> Array:
    return array


def _first(*arrays: Array) -> Array:
    return arrays[0]


def _dense(array: Array) -> Array:
    """Returns `array` in row-major order, unless that would expand a broadcast."""
    return np.asarray(array, order="C") if compact(array).size == array.size else array


class FastProgram:
    """A vertex program translated into instructions on whole tensors.

    Several threads may run it at once, as each run has its own registers.
    """

    def __init__(
        self,
        module: ModuleOp,
        check: OverflowCheck = "none",
        compiler: "GroupCompiler | None" = None,
    ) -> None:
        self._check: OverflowCheck = check
        self._compiler = compiler
        self._initial: Registers = [None, None]
        self._register_of: dict[SSAValue, int] = {}
        self._read: set[int] = set()
        self._cycles, self._state = cycles_by_op(module), state_of(module)
        last = None if check == "all" else module.body.block.last_op
        self._in_place = updates_in_place(last, self._state)
        self._pliable = pliable_parameters(last if compiler else None, self._state)
        self._instructions = self._prepare(module.body.block)
        self._finalise_constants()
        _keep_heap()

    def run(self, host: Host) -> None:
        registers = self._initial.copy()
        registers[REGISTERS], registers[HOST] = registers, host
        try:
            execute(self._instructions, registers)
        finally:
            registers.clear()

    def _new_register(
        self, value: SSAValue | None = None, constant: Array | Body | None = None
    ) -> int:
        self._initial.append(constant)
        if value is not None:
            self._register_of[value] = len(self._initial) - 1
        return len(self._initial) - 1

    def _is_constant(self, value: SSAValue) -> bool:
        return self._initial[self._register_of[value]] is not None

    def _instruction(
        self, op: Operation, function: Callable[..., Any], *before: int
    ) -> Instruction:
        """Returns an instruction that applies `function` to registers `before` and the operands."""
        reads = (*before, *(self._register_of[operand] for operand in op.operands))
        return Instruction(op, function, reads, tuple(map(self._new_register, op.results)), [])

    def _prepare(self, block: Block) -> list[Instruction]:
        """Returns the instructions of `block`."""
        instructions: list[Instruction] = []
        ownership = Ownership()
        for argument in block.args:
            self._new_register(argument)
            ownership.own(argument)
        compiler, in_place = self._compiler, self._in_place
        units = dying_values(block) if compiler is None else compiler.schedule(block, in_place)
        for op, dying in units.items():
            ownership.dying = dying
            if isinstance(op, Operation):
                if cycles := self._cycles.get(op):
                    count = partial(Host.add_cycles, cycles=cycles)
                    instructions.append(Instruction(op, count, (HOST,), (), []))
                instruction = self._translate(op, ownership)
            elif isinstance(op, tuple):
                instruction = self._journalled(op.update, _first, op.operands)
            else:
                instruction = self._group(op, ownership)
            if instruction is not None and not self._try_fold(instruction):
                instructions.append(instruction)
                self._read.update(instruction.reads)
                instruction.frees.extend(
                    self._register_of[value] for value in dying if not self._is_constant(value)
                )
            # The steps by which a weight was widened would otherwise pile up.
            for register in {self._register_of[value] for value in dying} - self._read:
                self._initial[register] = None
            ownership.release_dead_values()
        return instructions

    def _group(self, group: "Group", ownership: Ownership) -> Instruction:
        """Returns the instruction that runs a group of ops as compiled kernels."""
        assert self._compiler is not None
        registers = [self._register_of[value] for value in group.operands]
        segment = self._compiler.compile(
            group, [self._initial[r] for r in registers], self._pliable
        )
        for value in group.results:
            ownership.own(value)
        reads = tuple(register for register in registers if self._initial[register] is None)
        writes = tuple(map(self._new_register, group.results))

        def run(*arrays: Array) -> Any:
            return unwrap(segment(*arrays))

        parent = group.ops[0].parent_op()
        assert parent is not None
        return Instruction(parent, run, reads, writes, [])

    def _journalled(
        self, op: Operation, update: Callable[..., Array], operands: Sequence[SSAValue]
    ) -> Instruction:
        """Returns an instruction that notes the rows of a state, and then calls `update` on it."""
        axis = self._in_place[op]

        def run(host: Host, table: Array, indices: Array, *rest: Array) -> Array:
            host.journal.keep(table, indices, axis)
            return update(table, indices, *rest)

        reads = (HOST, *(self._register_of[value] for value in operands))
        return Instruction(op, run, reads, (self._new_register(op.results[0]),), [])

    def _try_fold(self, instruction: Instruction) -> bool:
        """Runs an instruction now if its operands are constants, and returns whether it did.

        An instruction that fails is not folded, so that the run reports the error.
        """
        op = instruction.op
        foldable = isinstance(op, vertex.ExchangeOp | vertex.RunOp)
        if not (foldable and op.operands and all(map(self._is_constant, op.operands))):
            return False
        arguments = [self._initial[register] for register in instruction.reads]
        try:
            results = instruction.function(*arguments)
        except (IndexError, ExecutionError):
            return False
        for register, value in zip(
            instruction.writes, results if len(instruction.writes) > 1 else [results], strict=True
        ):
            self._initial[register] = value
        return True

    def _finalise_constants(self) -> None:
        """Drops the constants that no instruction reads, and makes the others row-major."""
        originals, self._initial = self._initial, [None] * len(self._initial)
        for register in self._read:
            constant = originals[register]
            self._initial[register] = (
                constant if isinstance(constant, Body | None) else _dense(constant)
            )

    @singledispatchmethod
    def _translate(self, op: Operation, ownership: Ownership) -> Instruction | None:
        """Returns the instruction for `op`, or None if it has nothing to do at run time."""
        assert isinstance(op, vertex.ConstantOp), f"cannot run {op.name}"
        self._new_register(op.result, to_storage_dtype(op.value.array))
        return None

    @_translate.register
    def _transfer(self, op: vertex.TransferOp, ownership: Ownership) -> Instruction:
        held = op.parameters if isinstance(op, vertex.AssignOp) else [None] * len(op.sent)
        copiers = [self._copier(x, to, ownership) for x, to in zip(op.sent, held, strict=True)]

        def transfer(host: Host, *sent: Array) -> Any:
            given = (copier(x) for copier, x in zip(copiers, sent, strict=True))
            return unwrap(list(map(to_storage_dtype, host.serve(op, *given))))

        reads = (HOST, *(self._register_of[value] for value in op.sent))
        return Instruction(op, transfer, reads, tuple(map(self._new_register, op.variables)), [])

    @_translate.register
    def _parameter(self, op: vertex.ParameterOp, ownership: Ownership) -> Instruction:
        name = op.tensor.data

        def read(host: Host) -> Array:
            return to_storage_dtype(host.parameter(name))

        return self._instruction(op, read, HOST)

    def _copier(
        self, value: SSAValue, parameter: vertex.ParameterOp | None, ownership: Ownership
    ) -> Callable[[Array], Array]:
        """Returns a function that gives the array of `value` to the host, as a copy if need be."""
        dtype, op = layout_of(value).dtype, value.owner
        if parameter is not None and parameter.tensor.data in self._state:
            if op in self._in_place and any(use.operation is op for use in parameter.result.uses):
                return _identity
            dtype = storage_dtype(dtype)
        order = "K" if parameter is None or parameter.result in self._pliable else "C"
        copy = None if ownership.claim(value) else True
        return partial(np.array, dtype=dtype, copy=copy, order=order)

    @_translate.register
    def _host_step(self, op: HostStepOp, ownership: Ownership) -> Instruction:
        return Instruction(op, partial(Host.execute, op=op), (HOST,), (), [])

    @_translate.register
    def _host_function(self, op: FunctionOp, ownership: Ownership) -> None:
        return None

    @_translate.register
    def _barrier(self, op: vertex.BarrierOp, ownership: Ownership) -> None:
        return None

    @_translate.register
    def _cycle_count(self, op: vertex.CycleCountOp, ownership: Ownership) -> Instruction:
        read = partial(Host.read_counter, op=op)
        return self._owning_results(self._instruction(op, read, HOST), ownership)

    @_translate.register
    def _exchange(self, op: vertex.ExchangeOp, ownership: Ownership) -> Instruction:
        if not op.is_view:
            assemble = ExchangeAssembler(op, storage_dtype(layout_of(op.result).dtype))
            return self._owning_results(self._instruction(op, assemble), ownership)
        views = op.pieces.data[0].views
        ownership.alias(op.result, op.operands[0], not any(isinstance(v, Broadcast) for v in views))
        return self._instruction(op, partial(apply_chain, chain=views) if views else _identity)

    @_translate.register
    def _ipu_copy(self, op: vertex.IpuCopyOp, ownership: Ownership) -> Instruction:
        ownership.alias(op.result, op.source)
        return self._instruction(op, _identity)

    @_translate.register
    def _run(self, op: vertex.RunOp, ownership: Ownership) -> Instruction:
        codelet = op.codelet.data
        operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))
        if codelet.passes_through([layout.whole_shape for layout in operands]):
            ownership.alias(op.results[0], op.operands[0])
            return self._instruction(op, _first)
        if op in self._in_place and (overwrite := codelet.overwriter(0)):
            return self._journalled(op, overwrite, op.operands)
        result = results[0].shape, storage_dtype(results[0].dtype)
        overwritable = [
            number
            for number, (operand, x) in enumerate(zip(op.operands, operands, strict=True))
            if (x.shape, storage_dtype(x.dtype)) == result
            if ownership.can_overwrite(operand) and self._check != "all"
            # A later term might read it through another view, or as another operand.
            if not isinstance(codelet, Expression)
            or not (ownership.has_views(operand) or op.operands[:].count(operand) > 1)
        ]
        registers = [self._register_of[operand] for operand in op.operands]
        kernel = kernel_for(
            op,
            [self._initial[register] for register in registers],
            overwritable,
            self._check,
        )
        function, reads = kernel.function, tuple(registers[n] for n in kernel.operands)
        instruction = self._instruction(op, function)._replace(reads=reads)
        return self._owning_results(instruction, ownership)

    def _owning_results(self, instruction: Instruction, ownership: Ownership) -> Instruction:
        """Marks the instruction's results as owned, unless they may be folded, and returns it."""
        op = instruction.op
        if not (op.operands and all(map(self._is_constant, op.operands))):
            for result in op.results:
                ownership.own(result)
        return instruction

    @_translate.register
    def _yield(self, op: vertex.YieldOp, ownership: Ownership) -> Instruction:
        """Returns an instruction that lists the yielded arrays, for the receiver to own."""
        copiers = [_identity if ownership.claim(value) else copy for value in op.operands]

        def gather(*values: Array) -> list[Array]:
            return [copier(value) for copier, value in zip(copiers, values, strict=True)]

        return self._instruction(op, gather)._replace(writes=(self._new_register(),))

    def _body(self, region: Region) -> Body:
        return Body(self._prepare(region.block), [self._register_of[a] for a in region.block.args])

    def _control(
        self, op: Operation, function: Callable[..., Any], ownership: Ownership
    ) -> Instruction:
        for result in op.results:
            ownership.own(result)
        return self._instruction(op, function, REGISTERS)

    @_translate.register
    def _loop(self, op: vertex.LoopOp, ownership: Ownership) -> Instruction:
        uses = Counter(uses_within(op))
        owned = [
            uses[x] == 1 and not ownership.has_views(x) and ownership.claim(x) for x in op.operands
        ]
        body = self._body(op.body)
        run = partial(loop, body, op.iterations, op.conditional.data, op.is_limited, owned)
        return self._control(op, run, ownership)

    @_translate.register
    def _if(self, op: vertex.IfOp, ownership: Ownership) -> Instruction:
        return self._control(op, partial(branch, *map(self._body, op.regions)), ownership)

    @_translate.register
    def _function(self, op: vertex.FunctionOp, ownership: Ownership) -> None:
        self._new_register(op.function, self._body(op.body))

    @_translate.register
    def _call(self, op: vertex.CallOp, ownership: Ownership) -> Instruction:
        return self._control(op, invoke, ownership)
