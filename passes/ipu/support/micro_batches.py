"""Plans a pipeline: which ops run for each micro-batch, and in which stage.

Stage s works on micro-batch t - s in turn t. Its copies to other IPUs arrive for the next turn.
"""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ....dialects import ipu
from ....dialects.base import values_read_by
from ....dialects.effects import is_pure
from ....dialects.module import node_of
from ....dialects.origins import stepped_weight
from ....errors import UnsupportedError


class PipelinePlan(NamedTuple):
    stages: dict[Operation, int]
    """The stage of each op that runs for each micro-batch, in order.

    A parameter among them is assigned in that stage. Any other op that they read is either stored,
    or is repeated by each stage that needs it: a view, or work on weights alone.
    """
    last_reads: dict[SSAValue, int]
    """The last stage that reads each value of those ops."""
    gradients: list[SSAValue]
    """The values that are summed over the micro-batches for `step`."""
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
    return list(step)


def _is_free(op: Operation) -> bool:
    """Returns whether `op` may wait for its readers' stage."""
    return isinstance(op, ipu.InputOp) or is_pure(op)


def plan_pipeline(block: Block) -> PipelinePlan:
    """Returns the plan for a graph whose ops have their IPUs.

    Each copy between IPUs starts a new stage. Outputs and gradients are computed in the earliest
    stage that has their operands. Any other pure op waits for the first stage that reads it, so
    that its operands are stashed and its result is not:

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
            stages[op] = max((_arrival(stages, x) for x in read), default=0)

    gradients = list(dict.fromkeys(value for op in step for value in sources(op)))
    needed = {value: _arrival(stages, value) for value in gradients}
    last_reads = dict(needed)
    for op, read in reversed(varying.items()):
        wanted = [needed[y] - isinstance(op, ipu.IpuCopyOp) for y in op.results if y in needed]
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
            needed[value] = min(needed.get(value, stages[op]), stages[op])
            last_reads[value] = max(last_reads.get(value, 0), stages[op])
    return PipelinePlan(stages, last_reads, gradients, step)


def _arrival(stages: dict[Operation, int], value: SSAValue) -> int:
    """Returns the first stage that can read `value`."""
    assert isinstance(value.owner, Operation)
    return stages[value.owner] + isinstance(value.owner, ipu.IpuCopyOp)
