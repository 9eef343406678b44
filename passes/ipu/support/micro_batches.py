"""Plans a pipeline: which ops run for each micro-batch, and in which stage.

Stage s works on micro-batch t - s in turn t. Its copies to other IPUs arrive for the next turn.
"""

from collections.abc import Container, Iterator
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ....dialects import ipu
from ....dialects.base import values_read_by
from ....dialects.effects import is_pure
from ....dialects.module import node_of
from ....dialects.origins import stepped_weight
from ....dialects.types import spec_of
from ....dialects.views import Chain
from ....errors import UnsupportedError
from ....target.dtypes import FLOAT32, kind


class Term(NamedTuple):
    """The views of a value that a stage adds to the sum of a gradient."""

    value: SSAValue
    views: Chain
    stage: int


class PipelinePlan(NamedTuple):
    stages: dict[Operation, int]
    """The stage of each op that runs for each micro-batch, in order.

    A parameter among them is assigned in that stage. Any other op that they read is either stored,
    or is repeated by each stage that needs it: a view, or work on weights alone.
    """
    last_reads: dict[SSAValue, int]
    """The last stage that reads each value of those ops."""
    gradients: dict[SSAValue, list[Term]]
    """The values whose mean over the micro-batches `step` reads, and the terms of each."""
    absorbed: set[Operation]
    """The additions that only joined such terms, and so do not run."""
    step: list[Operation]
    """The optimizer's ops, which run once, afterwards."""


def _owners(op: Operation) -> list[Operation]:
    return [x.owner for x in values_read_by(op) if isinstance(x.owner, Operation)]


def _optimizer_ops(block: Block) -> list[Operation]:
    """Returns the optimizer's ops, but for those that lead to an output, such as a gradient's."""
    returned: set[Operation] = set()
    for op in reversed(block.ops):
        if op in returned or isinstance(op, ipu.OutputOp):
            returned.update((op, *_owners(op)))
    step: dict[Operation, None] = {}
    for op in block.ops:
        is_own = stepped_weight(op) is not None or any(x in step for x in _owners(op))
        if is_own and op not in returned and not isinstance(op, ipu.ConstantOp):
            step[op] = None
    own = _with_sums_across_ipus(block, set(step))
    return [op for op in block.ops if op in own]


def _with_sums_across_ipus(block: Block, step: set[Operation]) -> set[Operation]:
    """Returns `step`, with the ops that bring the terms of a gradient together from several IPUs.

    These are linear, so they can wait for the terms' means. The gradient of a table that is tied to
    the output layer then crosses once in a step, and not for each micro-batch.
    """
    crossing: dict[Operation, None] = {}
    for op in block.ops:
        passes_on = isinstance(op, ipu.AddOp | ipu.ViewOp) or _is_widening(op)
        if isinstance(op, ipu.IpuCopyOp) or (passes_on and any(x in crossing for x in _owners(op))):
            crossing[op] = None
    for op in reversed(crossing):
        if _only_leads_to(op.results[0], step):
            step.add(op)
    return step


def _only_leads_to(value: SSAValue, ops: Container[object]) -> bool:
    """Whether nothing but `ops`, and what lies in their regions, reads `value` or a view of it."""
    block = value.owner.parent if isinstance(value.owner, Operation) else value.owner
    assert block is not None
    return all(
        block.find_ancestor_op_in_block(op := use.operation) in ops
        or (isinstance(op, ipu.ViewOp) and _only_leads_to(op.result, ops))
        for use in value.uses
    )


def _is_widening(op: Operation) -> bool:
    is_cast = isinstance(op, ipu.CastOp) and op.to.data == FLOAT32
    return is_cast and kind(spec_of(op.operands[0]).dtype) == "f"


def _is_free(op: Operation) -> bool:
    """Returns whether `op` may wait for its readers' stage."""
    return isinstance(op, ipu.InputOp) or is_pure(op)


def plan_pipeline(block: Block, overlaps: bool = False) -> PipelinePlan:
    """Returns the plan for a graph whose ops have their IPUs.

    Each copy between IPUs starts a new stage. If the work `overlaps` the transfers, an input is
    loaded one stage before it is read, and an output is stored one stage after it is made.

    Outputs and gradients are computed in the earliest stage that has their operands. Any other pure
    op waits for the first stage that reads it, so that its operands are stashed and its result is
    not:

        %h = ipu.tanh %x                                        // stage 0
        %slope = ipu.mul %h, %h                                 // could be 0, but is 2
        %there = ipu.ipu_copy %h {source = 0, destination = 1}  // 0
        %dy = ipu.exp %there                                    // 1
        %back = ipu.ipu_copy %dy {source = 1, destination = 0}  // 1
        %dx = ipu.mul %back, %slope                             // 2
    """
    step = _optimizer_ops(block)
    stepping, varying = set(step), dict[Operation, list[SSAValue]]()
    assigns = {
        op.parameter.owner: op
        for op in block.ops
        if isinstance(op, ipu.AssignOp) and op not in stepping
    }

    def sources(op: Operation) -> Iterator[SSAValue]:
        """Yields the values of each micro-batch that `op` reads, through any views."""
        viewed = (ipu.viewed_source(value)[0] for value in values_read_by(op))
        return (value for value in viewed if value.owner in varying)

    def delay(op: Operation | Block) -> int:
        """Returns after how many turns the result of `op` can be read."""
        return isinstance(op, ipu.IpuCopyOp) or (overlaps and isinstance(op, ipu.InputOp))

    def lead(op: Operation) -> int:
        """Returns how many turns before `op` its operands must be there."""
        return overlaps and isinstance(op, ipu.OutputOp)

    def arrival(value: SSAValue) -> int:
        assert isinstance(value.owner, Operation)
        return stages[value.owner] + delay(value.owner)

    stages: dict[Operation, int] = {}
    for op in block.ops:
        if op in stepping or isinstance(op, ipu.ViewOp):
            continue
        read = list(sources(op))
        is_stored = isinstance(op, ipu.ParameterOp | ipu.FunctionOp) and op not in assigns
        if not is_stored and (
            read or not is_pure(op) or isinstance(op, ipu.InputOp | ipu.ParameterOp)
        ):
            varying[op] = read
            first = int(overlaps and not isinstance(op, ipu.InputOp))
            stages[op] = max(map(arrival, read), default=first) + lead(op)

    def terms(value: SSAValue) -> list[Term]:
        """Takes apart a sum of what different stages make, so that no term waits in a stash."""
        source, views = ipu.viewed_source(value)
        op = source.owner
        if isinstance(op, ipu.AddOp) and _only_leads_to(source, summing):
            is_whole = all(x.type == source.type for x in op.operands)
            if is_whole and len(varying[op]) == len({*map(arrival, varying[op])}) == 2:
                summing.add(op)
                inner = (term for x in op.operands for term in terms(x))
                return [term._replace(views=(*term.views, *views)) for term in inner]
        return [Term(source, views, arrival(source))]

    summing = set(step)
    gradients = {x: terms(x) for x in dict.fromkeys(x for op in step for x in sources(op))}
    for op in (absorbed := summing - stepping):
        del varying[op], stages[op]
    needed = {term.value: term.stage for own in gradients.values() for term in own}
    last_reads = dict(needed)
    for op, read in reversed(varying.items()):
        wanted = [needed[y] - delay(op) for y in op.results if y in needed]
        if op in assigns:
            stages[op] = stages[assigns[op]]
            if min(wanted) < stages[op]:
                raise UnsupportedError(
                    f"{node_of(assigns[op])} changes a value that an earlier stage reads, so the "
                    "micro-batches cannot overlap: keep all that uses the value on one IPU"
                )
        elif wanted and _is_free(op):
            stages[op] = min(wanted)
        for value in read:
            needed[value] = min(needed.get(value, stages[op]), stages[op] - lead(op))
            last_reads[value] = max(last_reads.get(value, 0), stages[op])
    return PipelinePlan(stages, last_reads, gradients, absorbed, step)
