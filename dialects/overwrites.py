"""The analysis of which operands an op may overwrite, for the verifier and for `ipu-inplace`.

A view, a concat or a pad has no storage: it stands for that of its operands until something reads
it. Storage is followed whole, so two slices of one tensor count as overlapping.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple, TypeGuard

from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import opt_prop_def
from xdsl.traits import ConstantLike, IsTerminator
from xdsl.utils.exceptions import VerifyException

from ..utils.xdsl_internals import QuickResult
from .attributes import Int, Ints
from .base import BaseOp, captured_by, require
from .effects import is_always_pure, is_pure
from .module import describe_op
from .traits import Aliases, Assigns, Broadcasts, Iterates, ReadsParameter, Reorders
from .types import spec_of

DEFAULT_PRIORITY = 10
"""The in-place priority of each operand of an op without `inplace_priorities`."""


class OverwritingOp(BaseOp):
    """An op that may write its one result over an operand, element by element.

    `inplace` names the operand whose storage the result takes. `inplace_priorities` has a number
    for each operand: `ipu-inplace` prefers a higher one, and never takes 0 or less.
    """

    inplace = opt_prop_def(Int)
    inplace_priorities = opt_prop_def(Ints)

    def priority(self, number: int) -> int:
        """Returns the in-place priority of operand `number`."""
        priorities = self.inplace_priorities
        return DEFAULT_PRIORITY if priorities is None else priorities.data[number]

    def verify(self, verify_nested_ops: bool = True) -> None:
        """Verifies the op for xDSL's tools, including that `inplace` is safe.

        That depends on the whole block, so the last op with an `inplace` checks them all.
        """
        super().verify(verify_nested_ops)
        if self.inplace is not None and self.parent is not None and self._is_last_in_place():
            for op, blocker in illegal_overwrites(self.parent):
                raise VerifyException(f"{describe_op(op)}: {blocker.complaint}")

    def _is_last_in_place(self) -> bool:
        op = self.next_op
        while op is not None and not (isinstance(op, OverwritingOp) and op.inplace is not None):
            op = op.next_op
        return op is None

    def verify_(self) -> None:
        super().verify_()
        count = len(self.operands)
        if self.inplace is not None:
            number = self.inplace.data
            require(0 <= number < count, f"there is no operand {number} to overwrite")
        if self.inplace_priorities is not None:
            given = len(self.inplace_priorities.data)
            require(given == count, f"expected {count} in-place priorities, not {given}")


class Blocker(Enum):
    """Why an operand cannot be overwritten. Each value completes "the operand …"."""

    FORBIDDEN = "has no positive priority"
    BROADCAST = "is broadcast"
    OTHER_SIZE = "has elements of another size"
    CONSTANT = "is a constant"
    COUNTER = "counts the iterations of a loop"
    CAPTURED = "belongs to an outer region"
    ESCAPES = "is returned, stored or sent to the host"
    READ_LATER = "is read later"
    OVERLAPS = "overlaps itself or another operand"
    PARAMETER = "is a parameter, and the result is not assigned to it in place"

    @property
    def complaint(self) -> str:
        """What a verifier says of an `inplace` that this makes unsafe."""
        return f"cannot work in place: the operand {self.value}"


class _Roles(NamedTuple):
    """What the traits of a class say about storage. A block's class has none of them."""

    is_alias: bool
    assigns: bool
    is_constant: bool
    reads_parameter: bool


@cache
def _roles(cls: type[Operation | Block]) -> _Roles:
    traits = Aliases, Assigns, ConstantLike, ReadsParameter
    return _Roles(*(issubclass(cls, Operation) and cls.has_trait(trait) for trait in traits))


def is_alias(op: Operation | Block) -> TypeGuard[Operation]:
    """Whether `op` is one whose result stands for the storage of its operands."""
    return _roles(type(op)).is_alias


def reads_of(op: Operation) -> Sequence[SSAValue]:
    """The operands and the captured values whose contents `op` needs."""
    if _roles(type(op)).assigns:
        return op.operands[1:]
    return [*op.operands, *captured_by(op)] if op.regions else op.operands


def _block_of(value: SSAValue) -> Block | None:
    if isinstance(value, QuickResult):
        return value.op.parent
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


def blocks_of(root: Operation) -> Iterator[Block]:
    """All blocks within `root`, outermost first."""
    for region in root.regions:
        for block in region.blocks:
            yield block
            for op in [op for op in block.ops if op.regions]:
                yield from blocks_of(op)


def reordered_source(value: SSAValue) -> SSAValue:
    """Returns the value that `value` is a reshape, transpose or flip of, or else `value`."""
    while isinstance(op := value.owner, Operation) and op.has_trait(Reorders):
        value = op.operands[0]
    return value


def _escaping_values(op: Operation) -> Iterator[SSAValue]:
    """Yields the values that `op`, or an op inside it, returns, stores or sends to the host."""
    for inner in op.walk() if op.regions else (op,):
        if not (inner.regions or is_pure(inner) or inner.has_trait(IsTerminator)):
            yield from reads_of(inner)


class Storage:
    """The aliasing and last reads in a block whose ops run in `order`, from two linear sweeps."""

    def __init__(self, block: Block, order: Sequence[Operation]) -> None:
        self._position = {op: position for position, op in enumerate(order)}
        self._last_read: dict[SSAValue, tuple[int, bool]] = {}
        """Where the storage is last read, and whether more than once there."""
        self._protected: dict[SSAValue, Blocker] = {}
        self._in_parameter: set[SSAValue] = set()
        self._block = block
        if (parent := block.parent_op()) is not None and parent.has_trait(Iterates):
            self._protected.update(dict.fromkeys(block.args[:1], Blocker.COUNTER))
        for op in reversed(order):
            self._propagate_to_operands(op)
        for op in order:
            self._propagate_to_result(op)

    def _propagate_to_operands(self, op: Operation) -> None:
        """Records the reads and escapes of the operands of `op`. Visit the ops backwards."""
        if is_alias(op):
            if (read := self._last_read.get(op.results[0])) is None:
                return
            escaping = op.operands if op.results[0] in self._protected else ()
        else:
            read = self._position[op], False
            escaping = () if is_always_pure(type(op)) and not op.regions else _escaping_values(op)
        for value in escaping:
            self._protected[value] = Blocker.ESCAPES
        for value in reads_of(op):
            known = self._last_read.get(value, (-1, False))
            self._last_read[value] = (read[0], True) if known[0] == read[0] else max(known, read)

    def _propagate_to_result(self, op: Operation) -> None:
        """Gives the result of `op` the restrictions on its storage. Visit the ops forwards."""
        if (roles := _roles(type(op))).is_alias:
            result, sources = op.results[0], op.operands
            self._last_read[result] = max(self._last_read.get(x, (-1, False)) for x in sources)
            if not self._in_parameter.isdisjoint(sources):
                self._in_parameter.add(result)
            if op.has_trait(Broadcasts) and _element_count(result) != _element_count(sources[0]):
                self._protected[result] = Blocker.BROADCAST
            elif blocker := next(filter(None, map(self._protection, sources)), None):
                self._protected[result] = blocker
        elif roles.is_constant:
            self._protected[op.results[0]] = Blocker.CONSTANT
        elif roles.reads_parameter:
            self._in_parameter.add(op.results[0])

    def _protection(self, value: SSAValue) -> Blocker | None:
        return self._protected.get(value) if _block_of(value) is self._block else Blocker.CAPTURED

    def blocker(self, op: OverwritingOp, number: int) -> Blocker | None:
        """Returns why `op` cannot overwrite operand `number`, or None if it can.

        PARAMETER means that nothing else is in the way, so `parameter_updaters` may still allow it.
        """
        operand, result = op.operands[number], op.results[0]
        if op.priority(number) <= 0:
            return Blocker.FORBIDDEN
        if blocker := self._protection(operand):
            return blocker
        if operand.type is not result.type:
            if _element_count(operand) != _element_count(result):
                return Blocker.BROADCAST
            if spec_of(operand).dtype.itemsize != spec_of(result).dtype.itemsize:
                return Blocker.OTHER_SIZE
        position, repeated = self._last_read[operand]
        if position > self._position[op]:
            return Blocker.READ_LATER
        if repeated:
            return Blocker.OVERLAPS
        return Blocker.PARAMETER if operand in self._in_parameter else None


def _element_count(value: SSAValue) -> int:
    return math.prod(spec_of(value).shape)


def parameter_updaters(block: Block, chosen: Mapping[OverwritingOp, int]) -> set[Operation]:
    """Returns the ops that may overwrite a parameter, given each op's `chosen` operand.

    Each starts a chain of in-place ops that ends at the parameter's own `ipu.assign`.
    """
    found: set[Operation] = set()
    for assign in (op for op in block.ops if _roles(type(op)).assigns):
        parameter, value = assign.operands[0], reordered_source(assign.operands[1])
        while isinstance(op := value.owner, OverwritingOp) and op in chosen:
            if (value := reordered_source(op.operands[chosen[op]])) is parameter:
                found.add(op)
    return found


def illegal_overwrites(block: Block) -> list[tuple[OverwritingOp, Blocker]]:
    """The ops of `block` whose `inplace` is unsafe, each with the reason."""
    chosen = {
        op: op.inplace.data
        for op in block.ops
        if "inplace" in op.properties and isinstance(op, OverwritingOp) and op.inplace
    }
    if not chosen:
        return []
    storage = Storage(block, list(block.ops))
    blockers = {op: storage.blocker(op, number) for op, number in chosen.items()}
    sound = {op: n for op, n in chosen.items() if blockers[op] in (None, Blocker.PARAMETER)}
    allowed = parameter_updaters(block, sound)
    return [(op, why) for op, why in blockers.items() if why and op not in allowed]


def drop_illegal_overwrites(root: Operation) -> bool:
    """Removes each `inplace` within `root` that is no longer safe.

    A pass may give a value new readers, or move them, so the pipeline calls this after each one.
    It returns whether any op had one.
    """
    overwriting = [op for op in root.walk() if "inplace" in op.properties]
    blocks = {op.parent: None for op in overwriting if isinstance(op, OverwritingOp)}
    for block in filter(None, blocks):
        for op, _ in illegal_overwrites(block):
            op.set(inplace=None)
    return bool(blocks)
