"""The `ipu-shard` pass."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue, Use
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import host, ipu
from ...dialects.attributes import Int
from ...dialects.ipu import GraphBuilder
from ...dialects.module import DEVICE, ipu_of, ipus_of, node_of, set_ipu, set_ipus
from ...dialects.origins import NODE, OPTIMIZER, stepped_weight
from ...dialects.training import first_runs
from ...dialects.types import is_static
from ...errors import InvalidInputError
from ..rewriting import erase_dead_ops, replace_op
from .support.following import EarlierWeights
from .support.stages import (
    CUT,
    is_available_on_every_ipu,
    place_optimizer,
    plan_stages,
    stages_from,
)

_FOLLOW_FIRST_OPERAND = ipu.OutputOp | ipu.SendOp | ipu.HostStoreOp | ipu.AssignOp | ipu.CallOp
"""The ops that are placed on the IPU of their first operand."""


def _defining_op(value: SSAValue) -> Operation:
    op = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
    assert op is not None
    return op


def _only_supplies_data(op: Operation) -> bool:
    """Whether `op` is a constant, input or parameter, or a view of one: it follows its readers."""
    if not (
        op.results and isinstance(op, ipu.ConstantOp | ipu.InputOp | ipu.ParameterOp | ipu.ViewOp)
    ):
        return False
    value = op.results[0]
    return is_available_on_every_ipu(value) or isinstance(
        ipu.viewed_source(value)[0].owner, ipu.ParameterOp
    )


def _reads(use: Use) -> bool:
    return not (isinstance(use.operation, ipu.AssignOp) and use.index == 0)


def _expand_all_reduce(op: ipu.AllReduceOp) -> None:
    """Replaces `op` by a sum on its first IPU, and a copy of the sum to each of the others."""

    def on(number: int) -> GraphBuilder:
        return GraphBuilder(InsertPoint.before(op), op.location, {DEVICE: Int(number)})

    first, *others = op.ipus.data
    if op.identical_inputs.data:
        replace_op(op, list(op.operands))
        return
    total = functools.reduce(operator.add, map(on(first).tensor, op.operands))
    copies = [on(n).op(ipu.IpuCopyOp, total, source=first, destination=n) for n in others]
    replace_op(op, [x.value for x in (total, *copies)])


class _Sharding:
    """Places the ops of a module on `count` IPUs, and inserts the copies between them."""

    def __init__(
        self, module: ModuleOp, count: int, cut: Sequence[str], is_pipelined: bool
    ) -> None:
        self._on_ipu: dict[tuple[SSAValue, int], SSAValue] = {}
        ops = [op for op in host.device_ops(module) if not isinstance(op, host.CodeOp)]
        earlier, self._first_runs = EarlierWeights(module), first_runs(module.body.block)
        by_hand = [op for op in ops if DEVICE in op.attributes or isinstance(op, ipu.IpuCopyOp)]
        if by_hand and cut:
            raise InvalidInputError(f"{CUT} cannot apply: {node_of(by_hand[0])} has an IPU already")
        workers = [
            op
            for op in module.ops
            if not _only_supplies_data(op) and not isinstance(op, _FOLLOW_FIRST_OPERAND)
        ]
        steps = [op for op in workers if stepped_weight(op) is not None]
        model = [op for op in workers if stepped_weight(op) is None]
        if by_hand:
            placed = place_optimizer(steps, {op: ipu_of(op) for op in model})
            placed = {op: placed[op] for op in steps if DEVICE not in op.attributes}
        else:
            by_cycles = is_pipelined or bool(steps)
            placed = stages_from(model, cut) if cut else plan_stages(model, count, by_cycles)
            placed = place_optimizer(steps, earlier.follow(placed))
        for op, stage in placed.items():
            set_ipu(op, stage)
        for op in reversed(ops):
            if _only_supplies_data(op) and (
                readers := [ipu_of(use.operation) for use in op.results[0].uses if _reads(use)]
            ):
                set_ipu(op, min(readers))
            elif isinstance(op, ipu.IpuCopyOp):
                set_ipu(op, op.destination.data)
        earlier.place_parameters()
        for op in ops:
            self._connect(op)

    def _connect(self, op: Operation) -> None:
        """Settles the IPU of `op`, and brings its operands there."""
        around = op.parent_op()
        if isinstance(op, _FOLLOW_FIRST_OPERAND):
            set_ipu(op, ipu_of(_defining_op(op.operands[0])))
        elif around is not None and (isinstance(op, ipu.YieldOp) or DEVICE not in op.attributes):
            set_ipu(op, ipu_of(around))
        wanted = op.source.data if isinstance(op, ipu.IpuCopyOp) else ipu_of(op)
        for number, value in enumerate(op.operands):
            if is_static(value.type) and (moved := self._value_on(value, wanted)) is not value:
                op.operands[number] = moved

    def _value_on(self, value: SSAValue, number: int) -> SSAValue:
        """Returns `value` on IPU `number`. It is copied once, however often it is read there."""
        owner = _defining_op(value)
        if ipu_of(owner) == number:
            return value
        # A copy of a second run would send the backward pass to and fro between the IPUs.
        if (first := self._first_runs.get(value)) is not None:
            return self._value_on(first, number)
        if (value, number) not in self._on_ipu:
            if is_available_on_every_ipu(value):
                new = owner.clone_without_regions()
                new.operands = [self._value_on(operand, number) for operand in owner.operands]
            else:
                new = ipu.IpuCopyOp.of(value, source=ipu_of(owner), destination=number)
                new.location = owner.location
                if OPTIMIZER in owner.attributes:
                    new.attributes[OPTIMIZER] = owner.attributes[OPTIMIZER]
            set_ipu(new, number)
            at = value.owner
            Rewriter.insert_op(
                new, InsertPoint.at_start(at) if isinstance(at, Block) else InsertPoint.after(at)
            )
            self._on_ipu[value, number] = new.results[0]
        return self._on_ipu[value, number]


@dataclass(frozen=True)
class IpuShard(ModulePass):
    """Places each op on an IPU, and copies the tensors that cross between IPUs.

    If any op has an `ipu.device` attribute, the pass follows those, and an op without one is on IPU
    0, or on the IPU of the op around it. Otherwise each IPU after the first begins at a node or
    module that `cut` names, or the pass finds such places itself. A constant or an input is stored
    on each IPU that reads it; a parameter lies on one, and is copied to the others. In each case a
    weight's gradient, its update and its optimizer's state stay with its layer. An entry point
    reads a weight where an earlier one has placed it.
    """

    name = "ipu-shard"

    ipus: int = 1
    cut: tuple[str, ...] = ()
    micro_batches: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        count = max(self.ipus, ipus_of(op))
        if self.cut and count not in (1, stages := len(self.cut) + 1):
            raise InvalidInputError(
                f"{CUT} makes {stages} stages, but ipus (--ipus) is {count}: name one place for "
                "each IPU after the first"
            )
        count = max(count, len(self.cut) + 1)
        for reduction in [inner for inner in op.walk() if isinstance(inner, ipu.AllReduceOp)]:
            _expand_all_reduce(reduction)
        for inner in op.walk():
            ends = inner.settings().values() if isinstance(inner, ipu.IpuCopyOp) else ()
            if (highest := max([ipu_of(inner), *ends])) >= count:
                raise InvalidInputError(
                    f"{node_of(inner)} is placed on IPU {highest}, which needs "
                    f"ipus={highest + 1} (--ipus) or more, not {count}"
                )
        if count > 1:
            set_ipus(op, count)
            _Sharding(op, count, self.cut, self.micro_batches is not None)
            erase_dead_ops(op)
        for inner in op.walk():
            inner.attributes.pop(NODE, None)
