"""The `ipu-recompute` pass, which follows the plan of `support/checkpoints.py`."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...analysis.rough_cycles import rough_cycles
from ...dialects import ipu
from ...dialects.effects import is_pure
from ...dialects.module import node_of, target_of
from ...dialects.origins import SEGMENT
from ...dialects.overwrites import is_alias, reads_of, reordered_source
from ...dialects.training import RECOMPUTED_NODES, record_names, second_run
from ...dialects.types import bytes_of
from ...errors import InvalidInputError
from ...target import Target
from ...utils.patterns import matching
from ..rewriting import erase_dead_ops
from .support.checkpoints import Step, kept_bytes, plan_recomputation


@dataclass(frozen=True)
class IpuRecompute(ModulePass):
    """Computes forward values again in the backward pass, in place of keeping them for it.

    It acts if `recompute` is set or there are `checkpoints`: nodes or modules whose outputs must be
    kept. Ops with one `ipu.segment` count as such a module, unless `recompute` is off. Only pure
    ops run again, so dropout reads the same seed and nothing is assigned twice.

        %h = ipu.tanh %x
        ...                         // the rest of the forward pass, and most of the backward pass
        %dw = ipu.mul %dy, %h

    becomes the following, in which `%h` dies with its last forward reader:

        %h = ipu.tanh %x
        ...
        %again = ipu.tanh %x
        %dw = ipu.mul %dy, %again
    """

    name = "ipu-recompute"

    loss: str | None = None
    recompute: bool | None = None
    checkpoints: tuple[str, ...] = ()
    ipus: int = 1
    micro_batches: int | None = None
    budget: int = 0
    """The bytes that may be live at once, weights apart. With 0, it aims at the lowest peak."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.checkpoints and self.recompute is False:
            raise InvalidInputError("checkpoints have no use when recompute is turned off")
        segments = {x: number for x in op.walk() if (number := x.attributes.pop(SEGMENT, None))}
        is_marked = bool(segments) and self.recompute is not False
        if self.loss is None or not (self.recompute or self.checkpoints or is_marked):
            return
        ops = [inner for inner in op.ops if not is_alias(inner)]
        steps, turn = steps_of(ops, target_of(op)), turn_of(ops, self.loss)
        checkpoints = _outputs_of_nodes(self.checkpoints, ops, steps[:turn])
        checkpoints |= {
            source
            for reader, step in zip(ops, steps[:turn], strict=False)
            for source in step.reads
            if segments.get(ops[source]) not in (None, segments.get(reader))
        }
        budget, stashes = self.budget, 0.0
        if self.micro_batches and self.ipus > 1:
            # The first of K IPUs has a K-th of the values, and stashes them for 2K - 2 turns.
            budget, stashes = budget // self.ipus, 2 - 2 / self.ipus
        if repeats := plan_recomputation(steps, turn, budget, checkpoints, stashes).repeats:
            record_names(op, RECOMPUTED_NODES, {node_of(ops[n]).name for n in repeats})
            repeat_ops(ops, turn, repeats)
            erase_dead_ops(op)


def bytes_kept_for_backward(module: ModuleOp, loss: str) -> int:
    """Returns the bytes of the forward values that the backward pass reads."""
    ops = [op for op in module.ops if not is_alias(op)]
    return kept_bytes(steps_of(ops, target_of(module)), turn_of(ops, loss))


def lowest_peak(module: ModuleOp, loss: str) -> int:
    """Returns the fewest bytes that the planner can keep live at once, weights apart."""
    ops = [op for op in module.ops if not is_alias(op)]
    return plan_recomputation(steps_of(ops, target_of(module)), turn_of(ops, loss)).peak_bytes


def _producers(values: Sequence[SSAValue], position: Mapping[Operation, int]) -> tuple[int, ...]:
    """Returns the positions of the ops that compute `values`, looking through views."""
    owners = list(dict.fromkeys(value.owner for value in values))
    seen = set(owners)
    for owner in owners:
        if is_alias(owner):
            unseen = [x for x in dict.fromkeys(v.owner for v in owner.operands) if x not in seen]
            seen.update(unseen)
            owners += unseen
    return tuple(position[x] for x in owners if isinstance(x, Operation) and x in position)


def turn_of(ops: Sequence[Operation], loss: str) -> int:
    """Returns the position in `ops` at which the backward pass starts: just after the loss."""
    outputs = [op.value for op in ops if isinstance(op, ipu.OutputOp) and op.tensor.data == loss]
    return 1 + max(_producers(outputs, {op: n for n, op in enumerate(ops)}), default=-1)


def steps_of(ops: Sequence[Operation], target: Target) -> list[Step]:
    """Returns the planner's view of `ops`: the ops of one block, in order, without the aliases."""
    position = {op: n for n, op in enumerate(ops)}
    # The new value of a parameter is computed in the parameter's own memory.
    updates = {reordered_source(op.operands[1]) for op in ops if isinstance(op, ipu.AssignOp)}
    steps: list[Step] = []
    for op in ops:
        is_stored = isinstance(op, ipu.ConstantOp | ipu.ParameterOp)
        size = 0 if is_stored else sum(bytes_of(y) for y in op.results if y not in updates)
        can_repeat = is_pure(op) and not (is_stored or op.regions)
        cycles = rough_cycles(op, target) if can_repeat else 0
        steps.append(Step(_producers(reads_of(op), position), size, cycles, can_repeat))
    return steps


def _outputs_of_nodes(
    patterns: Collection[str], ops: Sequence[Operation], forward: Sequence[Step]
) -> set[int]:
    """The forward steps of the matching nodes and modules whose results are read outside them."""
    names = [node_of(op).names for op in ops[: len(forward)]]
    known = set[str]().union(*names)
    found = {pattern: matching(pattern, known) for pattern in patterns}
    if unknown := [pattern for pattern in patterns if not found[pattern]]:
        raise InvalidInputError(
            f"the checkpoint {min(unknown)!r} is no node that computes a tensor on the way to the "
            "loss. A node that only rearranges a tensor, or that was folded away, cannot be one"
        )
    chosen = set[str]().union(*found.values())
    return {
        source
        for step, around in zip(forward, names, strict=True)
        for source in step.reads
        if (names[source] - around) & chosen
    }


def repeat_ops(ops: Sequence[Operation], turn: int, repeats: Mapping[int, int]) -> None:
    """Inserts the copies that a plan `repeats`, and makes the ops from `turn` on read them."""
    due: defaultdict[int, list[Operation]] = defaultdict(list)
    for number, position in repeats.items():
        due[position].append(ops[number])
    current: dict[SSAValue, SSAValue] = {}

    def copy(op: Operation, reader: Operation) -> None:
        new = second_run(op, [latest(x, reader) for x in op.operands])
        Rewriter.insert_op(new, InsertPoint.before(reader))
        current.update(zip(op.results, new.results, strict=True))

    def latest(value: SSAValue, reader: Operation) -> SSAValue:
        """`value`, or its copy. A view of a copied value is made again."""
        if value not in current and is_alias(view := value.owner):
            current[value] = value
            if any(latest(x, reader) is not x for x in view.operands):
                copy(view, reader)
        return current.get(value, value)

    for position, reader in enumerate(ops[turn:], turn):
        for op in due[position]:
            copy(op, reader)
        read = {value: latest(value, reader) for value in reads_of(reader)}
        for inner in reader.walk():
            for number, value in enumerate(inner.operands):
                if read.get(value, value) is not value:
                    inner.operands[number] = read[value]
