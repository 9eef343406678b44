"""Decides which `onnx` ops run on the host, and in which groups. It changes no IR."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ...dialects import host, onnx
from ...dialects.base import values_read_by
from ...dialects.effects import is_pure
from ...dialects.module import printable
from ...dialects.onnx.types import shape_of
from ...dialects.traits import OutputPort
from ...evaluator.functions import PYTORCH, lookup_op
from ...passes.onnx.support.misfit_branches import for_both_branches
from ...passes.onnx.support.pins import is_pinned
from ..onnx_rules import unsupported_reason
from ..onnx_rules.trial import RuleTrials

Placement: TypeAlias = dict[onnx.OnnxOp, str | None]
"""The ops for the host, in program order, each with the reason, or None if the user asked."""
_NO_TRANSLATION = "there is no translation of this op for these operands, so PyTorch runs it"


def inner_blocks(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def free_values(ops: Sequence[Operation]) -> list[SSAValue]:
    """The values that `ops` and their subgraphs read but do not define, each once."""
    read = dict.fromkeys(value for op in ops for value in values_read_by(op))
    inside = set(ops)
    return [value for value in read if value.owner not in inside]


def choose_host_ops(root: Operation) -> Placement:
    """The ops under `root` that the tiles cannot run, or that the user wants on the host.

    Raises `MisfitBranchError` if a rule finds an error in one branch of an If.
    """
    return dict(_choose(inner_blocks(root), RuleTrials()))


def _choose(
    blocks: Iterable[Block], trials: RuleTrials
) -> Iterator[tuple[onnx.OnnxOp, str | None]]:
    for op in (op for block in blocks for op in block.ops):
        if isinstance(op, host.CodeOp):
            continue
        if isinstance(op, onnx.ConstantOp):
            # A host op gets its own copy, so only these readers need the constant itself moved.
            readers = (use.operation for use in op.output.uses)
            is_handed_on = any(
                r.has_trait(OutputPort) or isinstance(r, host.RegionOp) for r in readers
            )
            if is_handed_on and (reason := unsupported_reason(op)):
                yield op, reason
        elif not isinstance(op, onnx.OnnxOp):
            yield from _choose(inner_blocks(op), trials)
        elif is_pinned(op):
            yield op, None
        elif isinstance(op, onnx.CustomOp) and lookup_op(op):
            yield op, _NO_TRANSLATION if op.domain.data == PYTORCH else None
        elif reason := unsupported_reason(op) or (not op.regions and trials.unsupported_reason(op)):
            yield op, reason + (advice_on(op.cond) if isinstance(op, onnx.IfOp) else "")
        elif isinstance(op, onnx.IfOp):
            for chosen in for_both_branches(op, lambda body: list(_choose(body.blocks, trials))):
                yield from chosen
        else:
            yield from _choose(inner_blocks(op), trials)


def advice_on(condition: SSAValue) -> str:
    """Words to append that suggest `values`, if only inputs of one element decide `condition`."""
    sources: dict[Operation | Block, None] = {}
    pending = [condition]
    while pending:
        if (source := pending.pop().owner) not in sources:
            sources[source] = None
            pending += free_values([source]) if isinstance(source, Operation) else []
    inputs = [source for source in sources if isinstance(source, onnx.InputOp)]
    are_flags = all(set(shape_of(op.result.type) or ()) <= {1} for op in inputs)
    if not inputs or not are_flags or any(isinstance(source, Block) for source in sources):
        return ""
    names = " and ".join(f"input {op.tensor.data!r}" for op in inputs)
    flags = " ".join(f"--value {printable(op.tensor.data)}=VALUE" for op in inputs)
    return f"; to choose a branch at compile time, fix {names} with values= ({flags})"


class Round(NamedTuple):
    """A stretch of a block: ops that stay where they are, then the ops of one new host region."""

    tile_ops: list[Operation]
    host_ops: list[Operation]


def plan_rounds(block: Block, for_host: Collection[Operation]) -> list[Round]:
    """An order for the ops of `block` with the fewest host regions.

    Each op joins the earliest round that its operands and the effects before it allow. A new round
    starts only where a path leaves the host, so a path through all the regions exists, and merging
    any two would make a cycle.
    """
    rounds: defaultdict[int, Round] = defaultdict(lambda: Round([], []))
    round_of: dict[Operation | Block, int] = {}
    last_effect: list[Operation] = []
    ends: list[Operation] = []
    for op in block.ops:
        if isinstance(op, onnx.OutputOp) or op.has_trait(IsTerminator):
            ends.append(op)
            continue
        before = [value.owner for value in free_values([op])]
        if any(map(_has_effect, op.walk())):
            before, last_effect = [*before, *last_effect], [op]
        to_host = op in for_host
        earliest = (round_of[b] + (b in for_host and not to_host) for b in before if b in round_of)
        round_of[op] = index = max(earliest, default=0)
        (rounds[index].host_ops if to_host else rounds[index].tile_ops).append(op)
    return [*(rounds[index] for index in sorted(rounds)), Round(ends, [])]


def _has_effect(op: Operation) -> bool:
    if op.dialect_name() == "onnx":
        return isinstance(op, onnx.CustomOp)
    return not op.has_trait(IsTerminator) and not is_pure(op)
