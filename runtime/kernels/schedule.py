"""Orders a block into groups of ops for compiled kernels, and the ops between them for numpy.

Each return to Python costs more than a small kernel does, so a group stays open for as long as it
can: numpy's ops go before it if they do not depend on it, and after it if they do.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from ...analysis.liveness import uses_within
from ...codelets.bits import Unpack
from ...codelets.conv.expand import ExpandKernel
from ...codelets.elementwise import Elementwise
from ...codelets.expression import Expression
from ...dialects import vertex
from ..work import is_alias, work_of
from .rules import has_kernel, has_parts

_PURE = vertex.RunOp | vertex.ExchangeOp | vertex.IpuCopyOp | vertex.ConstantOp


@dataclass(eq=False)
class Group:
    """Ops that compiled kernels run in one go, in order, and what they exchange with numpy."""

    ops: list[Operation] = field(default_factory=list[Operation])
    operands: list[SSAValue] = field(default_factory=list[SSAValue])
    results: list[SSAValue] = field(default_factory=list[SSAValue])
    updated: list[SSAValue] = field(default_factory=list[SSAValue])
    """The operands that the group overwrites, each of which a `Handover` gave it."""


class Handover(NamedTuple):
    """What numpy does for an update in place: it notes the old rows, and passes on the array."""

    update: Operation

    @property
    def operands(self) -> Sequence[SSAValue]:
        """The table, and a variable that has all the indices, which spares numpy their views."""
        table, indices = self.update.operands[:2]
        while isinstance(view := indices.owner, Operation) and is_alias(view):
            indices = view.operands[0]
        return table, indices

    @property
    def results(self) -> Sequence[SSAValue]:
        return self.update.results


Unit: TypeAlias = Operation | Group | Handover


class _Origin(NamedTuple):
    """When a value exists. In each wave, numpy's ops run first, and then the wave's group."""

    wave: int = 0
    """The first wave whose group can read it."""
    numpy_wave: int = 0
    """The first wave in which numpy can."""
    is_compiled: bool = False
    is_constant: bool = False


def _is_deferred(op: Operation, is_constant: bool, is_large: bool) -> bool:
    """Returns whether `op` is best done by its readers, as part of their own work."""
    if not isinstance(op, vertex.RunOp):
        return isinstance(op, vertex.ConstantOp) or is_alias(op)
    codelet = op.codelet.data
    decodes = is_constant and is_large and isinstance(codelet, Elementwise | Expression | Unpack)
    return decodes or is_alias(op) or isinstance(codelet, ExpandKernel) or has_parts(op.results[0])


class _Waves:
    """The wave of each op of a block, and which side runs it."""

    def __init__(self, block: Block, least_work: int, in_place: Container[Operation]) -> None:
        self._in_place = in_place
        self.numpy: dict[int, list[Operation | Handover]] = defaultdict(list)
        self.compiled: dict[int, list[Operation]] = defaultdict(list)
        self.deferred: set[Operation] = set()
        """The ops that each side runs if it needs their results."""
        self._positions = {op: position for position, op in enumerate(block.ops)}
        self._least_work, self._origins = least_work, dict[SSAValue, _Origin]()
        self._open = self._last_effect = 0
        for op in block.ops:
            self._origins.update(dict.fromkeys(op.results, self._place(op)))

    def _place(self, op: Operation) -> _Origin:
        sources = [self._origins.get(value, _Origin()) for value in uses_within(op)]
        wave = max((self._open, *(x.wave for x in sources)))
        numpy_wave = max((self._open, *(x.numpy_wave for x in sources)))
        is_constant = isinstance(op, _PURE) and all(x.is_constant for x in sources)
        if has_kernel(op):
            is_large = work_of(op) >= self._least_work
            is_compiled = not is_constant and (is_large or any(x.is_compiled for x in sources))
            if _is_deferred(op, is_constant, is_large):
                self.deferred.add(op)
                self.numpy[numpy_wave].append(op)
                return _Origin(wave, numpy_wave, is_compiled, is_constant)
            if is_compiled:
                if op in self._in_place:
                    wave = max((wave, *(x.numpy_wave for x in sources[:2])))
                    self.numpy[wave].append(Handover(op))
                self._open = wave
                self.compiled[wave].append(op)
                return _Origin(wave, wave + 1, is_compiled=True)
        if isinstance(op, vertex.YieldOp):
            numpy_wave = max((*self.numpy, self._open + 1))
        if not isinstance(op, _PURE | vertex.InputOp):
            numpy_wave = self._last_effect = max(numpy_wave, self._last_effect)
        self.numpy[numpy_wave].append(op)
        return _Origin(numpy_wave, numpy_wave, is_constant=is_constant)

    def group(self, ops: Sequence[Operation], needed: set[SSAValue]) -> Group:
        """Returns the group of `ops`, with the deferred ops that they need."""
        updated: list[SSAValue] = [op.results[0] for op in ops if op in self._in_place]
        members, operands = set(ops), dict.fromkeys(updated)
        made = (y for op in ops for y in op.results)
        results: list[SSAValue] = [y for y in made if y in needed and y not in operands]
        waiting = [value for op in ops for value in op.operands[op in self._in_place :]]
        while waiting:
            source = (value := waiting.pop()).owner
            if source in members:
                continue
            if isinstance(source, Operation) and source in self.deferred:
                members.add(source)
                waiting += source.operands
            else:
                operands[value] = None
        return Group(
            sorted(members, key=self._positions.__getitem__), [*operands], results, updated
        )


def schedule(
    block: Block, least_work: int, in_place: Container[Operation]
) -> dict[Unit, list[SSAValue]]:
    """Returns what to run, in order, each with the block's variables that nothing later reads.

    An op is compiled if it has `least_work`, or if it follows one that is compiled. The ops
    `in_place` overwrite their first operand.
    """
    waves = _Waves(block, least_work, in_place)
    units, needed = dict[Unit, list[SSAValue]](), set[SSAValue]()

    def add(unit: Unit, reads: Iterable[SSAValue]) -> None:
        unread = [x for x in dict.fromkeys((*reads, *unit.results)) if x not in needed]
        needed.update(unread)
        own = (x for x in unread if block in (x.owner, x.owner.parent))
        units[unit] = [x for x in own if isinstance(x.type, vertex.VariableType)]

    for wave in sorted({*waves.numpy, *waves.compiled}, reverse=True):
        group = waves.group(waves.compiled[wave], needed)
        if group.results or group.updated:
            add(group, group.operands)
        for op in reversed(waves.numpy[wave]):
            if isinstance(op, Handover):
                add(op, op.operands)
            elif op not in waves.deferred or not needed.isdisjoint(op.results):
                add(op, uses_within(op))
    return dict(reversed(units.items()))
