"""The fast run: the same program on one tile, as a flat list of numpy calls.

Each variable is its logical array, in a numbered slot, and most exchanges are views.
"""

from collections.abc import Callable
from functools import partial, singledispatchmethod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ...analysis.cycles import cycles_by_op
from ...analysis.liveness import deaths
from ...dialects import vertex
from ...dialects.dense import compact
from ...dialects.host import FunctionOp, StepOp
from ...dialects.vertex import layout_of
from ...dialects.views import Broadcast, apply_chain
from ...target.dtypes import Array
from ..common import Assembler
from ..state import Host
from .calls import Body, Call, Slots, branch, copy, execute, invoke, loop, unwrap
from .fusion import fuse
from .halves import carried, carrier
from .kernels import kernel_for
from .overflow import watching
from .ownership import Ownership

_HEAP_BYTES = 31 << 20


def _keep_heap() -> None:
    """Once it has freed a block this large, glibc keeps smaller ones for reuse.

    Otherwise each temporary comes fresh from the kernel, and its page faults cost more than the
    arithmetic on it.
    """
    np.empty(_HEAP_BYTES, np.uint8)


def _same(array: Array) -> Array:
    return array


def _handed_over(value: SSAValue, owners: Ownership) -> Callable[[Array], Array]:
    """What makes an array that the host may keep."""
    dtype = layout_of(value).dtype
    return partial(np.array, dtype=dtype, copy=None if owners.take(value) else True)


def _dense(array: Array) -> Array:
    """Row-major, unless that would expand a broadcast."""
    return np.asarray(array, order="C") if compact(array).size == array.size else array


class FastProgram:
    """Prepared once, and safe to run from several threads: each run has its own slots."""

    _SLOTS, _HOST = 0, 1
    """The slots that hold the list of slots, for the calls that run a region, and the host."""

    def __init__(self, module: ModuleOp, check_overflow: bool = False) -> None:
        self._watches = check_overflow
        self._initial: Slots = [None, None]
        self._slot: dict[SSAValue, int] = {}
        self._read: set[int] = set()
        self._shared: set[int] = set()
        self._top = module.body.block
        self._cycles = cycles_by_op(module)
        self._calls = self._prepare(self._top)
        self._ready_constants()
        _keep_heap()

    def run(self, host: Host) -> None:
        slots = self._initial.copy()
        slots[self._SLOTS], slots[self._HOST] = slots, host
        try:
            execute(self._calls, slots)
        finally:
            slots.clear()

    def _new_slot(self, value: SSAValue | None = None, constant: Array | Body | None = None) -> int:
        self._initial.append(constant)
        if value is not None:
            self._slot[value] = len(self._initial) - 1
        return len(self._initial) - 1

    def _is_constant(self, value: SSAValue) -> bool:
        return self._initial[self._slot[value]] is not None

    def _call(self, op: Operation, function: Callable[..., Any], *before: int) -> Call:
        reads = (*before, *(self._slot[operand] for operand in op.operands))
        return Call(op, function, reads, tuple(map(self._new_slot, op.results)), [])

    def _prepare(self, block: Block) -> list[Call]:
        calls: list[Call] = []
        owners = Ownership()
        for argument in block.args:
            self._new_slot(argument)
            owners.fresh(argument)
        for op, dying in deaths(block).items():
            owners.dying = dying
            if cycles := self._cycles.get(op):
                calls.append(Call(op, partial(Host.spend, cycles=cycles), (self._HOST,), (), []))
            if (call := self._translate(op, owners)) is not None and not self._folded(call):
                calls.append(call)
                self._read.update(call.reads)
                call.frees.extend(
                    self._slot[value] for value in dying if not self._is_constant(value)
                )
            owners.bury()
        return calls if self._watches else fuse(calls, self._shared)

    def _folded(self, call: Call) -> bool:
        """Makes a call on constants now. One that fails is left for the run to report."""
        op = call.op
        foldable = isinstance(op, vertex.ExchangeOp) or (
            isinstance(op, vertex.RunOp) and op.parent is self._top
        )
        if not (foldable and op.operands and all(map(self._is_constant, op.operands))):
            return False
        arguments = [self._initial[slot] for slot in call.reads]
        try:
            results = call.function(*arguments)
        except (IndexError, OverflowError):
            return False
        for slot, value in zip(
            call.writes, results if len(call.writes) > 1 else [results], strict=True
        ):
            self._initial[slot] = value
        return True

    def _ready_constants(self) -> None:
        """Keeps only the constants that the run reads."""
        originals, self._initial = self._initial, [None] * len(self._initial)
        for slot in self._read:
            constant = originals[slot]
            self._initial[slot] = (
                constant if isinstance(constant, Body | None) else _dense(constant)
            )

    @singledispatchmethod
    def _translate(self, op: Operation, owners: Ownership) -> Call | None:
        assert isinstance(op, vertex.ConstantOp), f"cannot run {op.name}"
        self._new_slot(op.result, carried(op.value.array))
        return None

    @_translate.register
    def _transfer(self, op: vertex.TransferOp, owners: Ownership) -> Call:
        keeps = [_handed_over(value, owners) for value in op.sent]

        def transfer(host: Host, *sent: Array) -> Any:
            given = (keep(x) for keep, x in zip(keeps, sent, strict=True))
            return unwrap(list(map(carried, host.serve(op, *given))))

        reads = (self._HOST, *(self._slot[value] for value in op.sent))
        return Call(op, transfer, reads, tuple(map(self._new_slot, op.variables)), [])

    @_translate.register
    def _host_step(self, op: StepOp, owners: Ownership) -> Call:
        return Call(op, partial(Host.step, op=op), (self._HOST,), (), [])

    @_translate.register
    def _host_function(self, op: FunctionOp, owners: Ownership) -> None:
        return None

    @_translate.register
    def _barrier(self, op: vertex.BarrierOp, owners: Ownership) -> None:
        return None

    @_translate.register
    def _cycle_count(self, op: vertex.CycleCountOp, owners: Ownership) -> Call:
        return self._fresh(self._call(op, partial(Host.read_counter, op=op), self._HOST), owners)

    @_translate.register
    def _exchange(self, op: vertex.ExchangeOp, owners: Ownership) -> Call:
        if not op.is_view:
            return self._fresh(
                self._call(op, Assembler(op, carrier(layout_of(op.result).dtype))), owners
            )
        views = op.pieces.data[0].views
        owners.alias(op.result, op.operands[0], not any(isinstance(v, Broadcast) for v in views))
        return self._call(op, partial(apply_chain, chain=views) if views else _same)

    @_translate.register
    def _ipu_copy(self, op: vertex.IpuCopyOp, owners: Ownership) -> Call:
        owners.alias(op.result, op.source)
        return self._call(op, _same)

    @_translate.register
    def _run(self, op: vertex.RunOp, owners: Ownership) -> Call:
        codelet = op.codelet.data
        operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))
        if codelet.passes_through([layout.whole_shape for layout in operands]):
            owners.alias(op.results[0], op.operands[0])
            return self._call(op, _same)
        spare = [
            number
            for number, (operand, x) in enumerate(zip(op.operands, operands, strict=True))
            if (x.shape, carrier(x.dtype)) == (results[0].shape, carrier(results[0].dtype))
            if owners.can_overwrite(operand) and not self._watches
        ]
        slots = [self._slot[operand] for operand in op.operands]
        kernel = kernel_for(op, [self._initial[slot] for slot in slots], spare)
        self._shared.update(self._slot[x] for x in op.operands if owners.has_views(x))
        function = watching(op, kernel.function) if self._watches else kernel.function
        call = self._call(op, function)._replace(reads=tuple(slots[n] for n in kernel.operands))
        return self._fresh(call, owners)

    def _fresh(self, call: Call, owners: Ownership) -> Call:
        op = call.op
        if not (op.operands and all(map(self._is_constant, op.operands))):
            for result in op.results:
                owners.fresh(result)
        return call

    @_translate.register
    def _yield(self, op: vertex.YieldOp, owners: Ownership) -> Call:
        """Hands on arrays that the receiver may overwrite, as a list in one slot."""
        keeps = [_same if owners.take(value) else copy for value in op.operands]

        def gather(*values: Array) -> list[Array]:
            return [keep(value) for keep, value in zip(keeps, values, strict=True)]

        return self._call(op, gather)._replace(writes=(self._new_slot(),))

    def _body(self, region: Region) -> Body:
        return Body(self._prepare(region.block), [self._slot[a] for a in region.block.args])

    def _control(self, op: Operation, function: Callable[..., Any], owners: Ownership) -> Call:
        for result in op.results:
            owners.fresh(result)
        return self._call(op, function, self._SLOTS)

    @_translate.register
    def _loop(self, op: vertex.LoopOp, owners: Ownership) -> Call:
        run = partial(loop, self._body(op.body), op.iterations, op.conditional.data)
        return self._control(op, run, owners)

    @_translate.register
    def _if(self, op: vertex.IfOp, owners: Ownership) -> Call:
        return self._control(op, partial(branch, *map(self._body, op.regions)), owners)

    @_translate.register
    def _function(self, op: vertex.FunctionOp, owners: Ownership) -> None:
        self._new_slot(op.function, self._body(op.body))

    @_translate.register
    def _invoke(self, op: vertex.CallOp, owners: Ownership) -> Call:
        return self._control(op, invoke, owners)
