"""Decides which float32 ops of a graph can work in float16."""

from enum import Enum, auto

import numpy as np
from xdsl.ir import Operation, SSAValue

from ....dialects import ipu
from ....dialects.ipu.constants import float_limits, stored_array
from ....dialects.traits import SupportsFloat16
from ....dialects.types import is_static, spec_of
from ....target.dtypes import FLOAT16, FLOAT32, Array, finite_range, kind

INFINITE = 1e9
"""From here on, a constant stands for infinity: in a mask, or as a bound."""
_BOUNDS = ("where", "max", "min", "clip")
_GROWING = ("square", "exp", "pow", "mul", "abs")
"""What is summed for a norm or a softmax."""
_SUMS = ("add", "sub")


class Role(Enum):
    """What a float32 value is. Only an ordinary one is stored in float16."""

    ORDINARY = auto()
    CONSTANT = auto()
    EXACT = auto()
    """Made from integers and constants alone, as positions and masks are."""
    STATISTIC = auto()
    """A sum, its terms, or what is made from sums alone."""


def is_single(value: SSAValue) -> bool:
    return is_static(value.type) and spec_of(value).dtype == FLOAT32


def _function(op: Operation) -> str:
    return op.FUNCTION.name if isinstance(op, ipu.MapOp) else ""


def clamped(array: Array, is_bound: bool) -> Array:
    """With what stands for infinity made small enough for float16.

    A mask gets half the range, so that the scores which are added to it cannot overflow.
    """
    lowest, highest = finite_range(FLOAT16)
    finite = np.isfinite(array)
    array = np.where(finite & (array <= -INFINITE), FLOAT32.type(lowest / 2), array)
    return np.where(finite & (array >= INFINITE) & is_bound, FLOAT32.type(highest), array)


def takes_bounds(op: Operation) -> bool:
    return _function(op) in _BOUNDS or (isinstance(op, ipu.MapOp) and op.FUNCTION.is_predicate)


def largest_magnitude(array: Array) -> float:
    """Of the finite elements."""
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return largest if np.isfinite(largest) else largest_magnitude(array[np.isfinite(array)])


def _survives(constant: Array, op: Operation) -> bool:
    """Whether float16 keeps the size of a constant. An epsilon of 1e-12 would become zero."""
    limits, largest = float_limits(FLOAT16), largest_magnitude(constant)
    if largest >= INFINITE:
        largest = largest_magnitude(clamped(constant, takes_bounds(op)))
    return largest == 0 or limits.smallest_normal <= largest <= limits.largest


class PrecisionPlan:
    def __init__(self, root: Operation) -> None:
        self.in_half: set[Operation] = set()
        """The ops that compute in float16."""
        self.narrowed: set[SSAValue] = set()
        """The results that are computed in float32 and then stored in float16."""
        self._roles: dict[SSAValue, Role] = {}
        ops = [op for op in root.walk() if op.has_trait(SupportsFloat16)]
        self._delicate = self._find_delicate(ops)
        for op in ops:
            self._decide(op)

    @staticmethod
    def _find_delicate(ops: list[Operation]) -> set[Operation]:
        """The sums with their terms, and the arithmetic that an index comes from."""
        delicate: set[Operation] = set()
        indexing: set[SSAValue] = set()
        for op in reversed(ops):
            if isinstance(op, ipu.ReduceOp | ipu.CumulateOp) and op.combiner.data in ("add", "mul"):
                terms = ipu.viewed_source(op.operands[0])[0].owner
                delicate.add(op)
                if isinstance(terms, Operation) and _function(terms) in _GROWING:
                    delicate.add(terms)
            to_integer = isinstance(op, ipu.CastOp) and kind(op.to.data) in "iu"
            if to_integer or (
                isinstance(op, ipu.ElementwiseOp | ipu.ViewOp) and op.result in indexing
            ):
                delicate.add(op)
                indexing.update(filter(is_single, op.operands))
        return delicate

    def _role(self, value: SSAValue) -> Role:
        is_constant = isinstance(value.owner, ipu.ConstantOp)
        return Role.CONSTANT if is_constant else self._roles.get(value, Role.ORDINARY)

    def _decide(self, op: Operation) -> None:
        operands = list(filter(is_single, op.operands))
        roles = {self._role(operand) for operand in operands}
        role = self._result_role(op, roles)
        self._roles.update(dict.fromkeys(op.results, role))
        if role is not Role.ORDINARY or not operands:
            return
        constants = (array for x in operands if (array := stored_array(x)) is not None)
        if not all(_survives(array, op) for array in constants):
            # What is added to an epsilon may be just as small.
            self._roles.update(dict.fromkeys(op.results, Role.STATISTIC))
        elif Role.STATISTIC in roles and _function(op) not in ("", *_SUMS):
            self.narrowed.update(filter(is_single, op.results))
        else:
            self.in_half.add(op)

    def _result_role(self, op: Operation, roles: set[Role]) -> Role:
        if op in self._delicate and not (isinstance(op, ipu.ViewOp) and roles == {Role.CONSTANT}):
            return Role.STATISTIC
        if isinstance(op, ipu.CastOp) and not roles:
            return Role.ORDINARY if kind(spec_of(op.input).dtype) == "f" else Role.EXACT
        if Role.ORDINARY in roles or isinstance(op, ipu.ConvOp | ipu.RowOp):
            return Role.ORDINARY
        if isinstance(op, ipu.MatMulOp):
            exact = roles == {Role.EXACT} or (
                op.product.inputs == 1 and Role.STATISTIC not in roles
            )
            return Role.EXACT if exact else Role.ORDINARY
        if roles == {Role.CONSTANT}:
            moved = isinstance(op, ipu.ViewOp)
            return (
                Role.CONSTANT
                if moved
                else Role.EXACT
                if isinstance(op, ipu.MapOp)
                else Role.ORDINARY
            )
        return Role.STATISTIC if Role.STATISTIC in roles else Role.EXACT
