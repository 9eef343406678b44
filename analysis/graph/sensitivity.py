"""Walks back from some values to the floats that they are computed from."""

from collections.abc import Callable, Iterable, Iterator

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ...codelets.functions import Hazard
from ...dialects import ipu
from ...dialects.types import is_static, spec_of
from ...target.dtypes import kind
from .values import has_hazard


def is_discrete(op: Operation) -> bool:
    """Whether the least change in a float operand can move the op's result by a whole unit."""
    if isinstance(op, ipu.CastOp):
        return kind(op.to.data) in "iu"
    return isinstance(op, ipu.BitCastOp) or has_hazard(op, Hazard.JUMPS)


def discrete_inputs(root: Operation) -> set[SSAValue]:
    """Returns the floats within `root` whose rounding could change an integer, such as an index.

    Here those are `%x`, `%scale` and `%y`, but not `%z`:

        %y = ipu.mul %x, %scale
        %z = ipu.floor %y
    """
    return upstream(value for op in root.walk() if is_discrete(op) for value in op.operands)


def sources_of(value: SSAValue) -> Iterator[SSAValue]:
    """Yields what `value` may be computed from directly, across regions, calls and the host."""
    is_argument = isinstance(value.owner, Block)
    op = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
    assert op is not None
    yield from op.operands
    for block in (block for region in op.regions for block in region.blocks):
        if block.last_op is not None and block.last_op.has_trait(IsTerminator):
            yield from block.last_op.operands
    if is_argument and isinstance(op, ipu.FunctionOp):
        yield from (x for use in op.function.uses for x in use.operation.operands)


def upstream(
    seeds: Iterable[SSAValue], sources: Callable[[SSAValue], Iterable[SSAValue]] = sources_of
) -> set[SSAValue]:
    """Returns the floats among `seeds`, and all the floats that `sources` leads to from them.

    The walk ends at integers and bools, which pass on neither a rounding error nor a gradient.
    """
    found: set[SSAValue] = set()
    waiting = list(seeds)
    while waiting:
        value = waiting.pop()
        if value not in found and not (is_static(value.type) and kind(spec_of(value).dtype) != "f"):
            found.add(value)
            waiting += sources(value)
    return found
