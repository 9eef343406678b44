"""The fast run: the same program on one tile, as a flat list of numpy calls.

Each variable is its logical array, in a numbered slot, and most exchanges are views.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, singledispatchmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..analysis.liveness import deaths
from ..codelets.base import Site
from ..dialects import vertex
from ..dialects.dense import compact
from ..dialects.vertex import layout_of
from ..dialects.views import Broadcast, apply_chain
from ..target.dtypes import INT32, Array
from .common import Assembler, failure
from .ownership import Ownership

Slots: TypeAlias = list[Any]
_HEAP_BYTES = 31 << 20


class Call(NamedTuple):
    op: Operation
    function: Callable[..., Any]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    """With any number but one, the function returns a sequence."""
    frees: list[int]


def execute(calls: Sequence[Call], slots: Slots) -> None:
    for op, function, reads, writes, frees in calls:
        try:
            result = function(*[slots[slot] for slot in reads])
        except IndexError as error:
            raise failure(op, error) from None
        if len(writes) == 1:
            slots[writes[0]] = result
        else:
            for slot, value in zip(writes, result, strict=True):
                slots[slot] = value
        for slot in frees:
            slots[slot] = None


def _keep_heap() -> None:
    """Once it has freed a block this large, glibc keeps smaller ones for reuse.

    Otherwise each temporary comes fresh from the kernel, and its page faults cost more than the
    arithmetic on it.
    """
    np.empty(_HEAP_BYTES, np.uint8)


def _origin(field: int, axis: int) -> Array:
    return np.zeros((), np.int64)


def _same(array: Array) -> Array:
    return array


def _copy(array: Array) -> Array:
    return array.copy("K")


def _dense(array: Array) -> Array:
    """Row-major, unless that would expand a broadcast."""
    return np.asarray(array, order="C") if compact(array).size == array.size else array


class FastProgram:
    """Prepared once, and safe to run from several threads: each run has its own slots."""

    _SLOTS = 0
    """The slot that holds the list of slots, for the calls that run a region."""

    def __init__(self, module: ModuleOp) -> None:
        self._initial: Slots = [None]
        self._slot: dict[SSAValue, int] = {}
        self._inputs: list[tuple[str, int]] = []
        self._outputs: dict[str, int] = {}
        self._read: set[int] = set()
        self._top = module.body.block
        self._calls = self._prepare(self._top)
        self._ready_constants()
        _keep_heap()

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        slots = self._initial.copy()
        for name, slot in self._inputs:
            slots[slot] = inputs[name]
        slots[self._SLOTS] = slots
        try:
            execute(self._calls, slots)
            return {name: slots[slot] for name, slot in self._outputs.items()}
        finally:
            slots.clear()

    def _new_slot(self, value: SSAValue | None = None, constant: Array | None = None) -> int:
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
            if (call := self._translate(op, owners)) is not None and not self._folded(call):
                calls.append(call)
                self._read.update(call.reads)
                call.frees.extend(self._slot[value] for value in dying)
            owners.bury()
        return calls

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
        except IndexError:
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
            if originals[slot] is not None:
                self._initial[slot] = _dense(originals[slot])

    @singledispatchmethod
    def _translate(self, op: Operation, owners: Ownership) -> Call | None:
        assert isinstance(op, vertex.ConstantOp), f"cannot run {op.name}"
        self._new_slot(op.result, op.value.array)
        return None

    @_translate.register
    def _input(self, op: vertex.InputOp, owners: Ownership) -> Call:
        self._inputs.append((op.tensor.data, slot := self._new_slot()))
        return self._call(op, partial(apply_chain, chain=op.views.data), slot)

    @_translate.register
    def _output(self, op: vertex.OutputOp, owners: Ownership) -> Call:
        views, copy = op.views.data, None if owners.can_overwrite(op.value) else True

        def hand_over(value: Array) -> Array:
            return np.array(apply_chain(value, views), copy=copy, order="C")

        self._outputs[op.tensor.data] = slot = self._new_slot()
        return Call(op, hand_over, (self._slot[op.value],), (slot,), [])

    @_translate.register
    def _exchange(self, op: vertex.ExchangeOp, owners: Ownership) -> Call:
        if not op.is_view:
            return self._fresh(self._call(op, Assembler(op)), owners)
        views = op.pieces.data[0].views
        owners.alias(op.result, op.operands[0], not any(isinstance(v, Broadcast) for v in views))
        return self._call(op, partial(apply_chain, chain=views) if views else _same)

    @_translate.register
    def _run(self, op: vertex.RunOp, owners: Ownership) -> Call:
        codelet = op.codelet.data
        operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))
        if codelet.passes_through([layout.whole_shape for layout in operands]):
            owners.alias(op.results[0], op.operands[0])
            return self._call(op, _same)
        for number, (operand, layout) in enumerate(zip(op.operands, operands, strict=True)):
            suits = layout.spec == results[0].spec and owners.can_overwrite(operand)
            if suits and (overwriter := codelet.overwriter(number)):
                return self._fresh(self._call(op, overwriter), owners)
        site = Site(
            shapes=tuple(layout.whole_shape for layout in results),
            tile_blocks=tuple(layout.block for layout in operands),
            origin=_origin,
        )
        call = self._call(op, partial(codelet.run, site))
        constants = [self._initial[slot] for slot in call.reads]
        if specialised := codelet.specialise(site, constants):
            reads = tuple(slot for slot in call.reads if self._initial[slot] is None)
            call = call._replace(function=specialised, reads=reads)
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
        keeps = [_same if owners.take(value) else _copy for value in op.operands]

        def gather(*values: Array) -> list[Array]:
            return [keep(value) for keep, value in zip(keeps, values, strict=True)]

        return self._call(op, gather)._replace(writes=(self._new_slot(),))

    @_translate.register
    def _loop(self, op: vertex.LoopOp, owners: Ownership) -> Call:
        body = _Region(self._prepare(op.body.block), [self._slot[a] for a in op.body.block.args])
        call = self._call(op, _Loop(body, op.count.data), self._SLOTS)
        for result in op.results:
            owners.fresh(result)
        return call


class _Region(NamedTuple):
    calls: list[Call]
    arguments: list[int]

    def __call__(self, slots: Slots, values: Sequence[Array]) -> list[Array]:
        """The body owns `values`, and the caller what it yields."""
        for slot, value in zip(self.arguments, values, strict=True):
            slots[slot] = value
        execute(self.calls, slots)
        return slots[self.calls[-1].writes[0]]


class _Loop:
    def __init__(self, body: _Region, count: int) -> None:
        self.body, self.count = body, count

    def __call__(self, slots: Slots, *initial: Array) -> Array | list[Array]:
        carried = list(map(_copy, initial))
        for iteration in range(self.count):
            carried = self.body(slots, [np.array(iteration, INT32), *carried])
        return carried[0] if len(carried) == 1 else carried
