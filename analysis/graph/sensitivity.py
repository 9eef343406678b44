"""Finds the float values whose last digits decide an integer, such as an index."""

from collections.abc import Callable, Iterable, Iterator

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ...dialects import ipu
from ...dialects.types import is_static, spec_of
from ...target.dtypes import kind

_DISCRETE = (ipu.FloorOp, ipu.CeilOp, ipu.RoundOp, ipu.FmodOp, ipu.ModOp, ipu.BitCastOp)


def is_discrete(op: Operation) -> bool:
    """Whether the least change in a float operand can move the op's result by a whole unit."""
    if isinstance(op, ipu.CastOp):
        return kind(op.to.data) in "iu"
    return isinstance(op, _DISCRETE)


def discrete_inputs(root: Operation) -> set[SSAValue]:
    """The float values within `root` from which an op that `is_discrete` computes its result."""
    return upstream(value for op in root.walk() if is_discrete(op) for value in op.operands)


def upstream(
    seeds: Iterable[SSAValue], ends_at: Callable[[SSAValue], bool] = lambda _: False
) -> set[SSAValue]:
    """The floats among `seeds`, and all the floats that they are computed from.

    The walk crosses regions, calls and the host. It ends at integers and bools, which pass on no
    rounding error, and at the values that `ends_at` picks.
    """
    found: set[SSAValue] = set()
    waiting = list(seeds)
    while waiting:
        value = waiting.pop()
        if value not in found and not (is_static(value.type) and kind(spec_of(value).dtype) != "f"):
            found.add(value)
            waiting += () if ends_at(value) else _sources(value)
    return found


def _sources(value: SSAValue) -> Iterator[SSAValue]:
    """What `value` may be computed from directly. All that enters or leaves a region counts."""
    is_argument = isinstance(value.owner, Block)
    op = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
    assert op is not None
    yield from op.operands
    for block in (block for region in op.regions for block in region.blocks):
        if block.last_op is not None and block.last_op.has_trait(IsTerminator):
            yield from block.last_op.operands
    if is_argument and isinstance(op, ipu.FunctionOp):
        yield from (x for use in op.function.uses for x in use.operation.operands)
