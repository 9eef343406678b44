"""Gives each op an IPU, and copies the tensors that cross."""

import functools
import operator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import host, ipu
from ...dialects.attributes import Int
from ...dialects.ipu import GraphBuilder
from ...dialects.module import DEVICE, ipu_of, ipus_of, node_of, set_ipu, set_ipus
from ...dialects.types import is_static
from ...errors import InvalidInputError
from ..rewriting import erase_dead_ops, replace_op
from .support.stages import is_everywhere, plan_stages

_FOLLOWERS = ipu.OutputOp | ipu.SendOp | ipu.HostStoreOp | ipu.AssignOp | ipu.CallOp
"""These go where their first operand is."""


def _device_ops(block: Block) -> list[Operation]:
    ops: list[Operation] = []
    for op in block.ops:
        if not isinstance(op, host.CodeOp):
            ops += [op, *(inner for region in op.regions for inner in _device_ops(region.block))]
    return ops


def _defining_op(value: SSAValue) -> Operation:
    op = value.owner.parent_op() if isinstance(value.owner, Block) else value.owner
    assert op is not None
    return op


def _is_source(op: Operation) -> bool:
    """Whether it only supplies data, and so goes where that is read."""
    if not (
        op.results and isinstance(op, ipu.ConstantOp | ipu.InputOp | ipu.ParameterOp | ipu.ViewOp)
    ):
        return False
    value = op.results[0]
    return is_everywhere(value) or isinstance(ipu.viewed_source(value)[0].owner, ipu.ParameterOp)


def _expand(op: ipu.AllReduceOp) -> None:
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
    def __init__(self, module: ModuleOp, count: int) -> None:
        self._there: dict[tuple[SSAValue, int], SSAValue] = {}
        ops = _device_ops(module.body.block)
        if not any(DEVICE in op.attributes or isinstance(op, ipu.IpuCopyOp) for op in ops):
            workers = [
                op for op in module.ops if not _is_source(op) and not isinstance(op, _FOLLOWERS)
            ]
            for op, stage in plan_stages(workers, count).items():
                set_ipu(op, stage)
        for op in reversed(ops):
            if _is_source(op) and (
                readers := [ipu_of(use.operation) for use in op.results[0].uses]
            ):
                set_ipu(op, min(readers))
            elif isinstance(op, ipu.IpuCopyOp):
                set_ipu(op, op.destination.data)
        for op in ops:
            self._connect(op)

    def _connect(self, op: Operation) -> None:
        around = op.parent_op()
        if isinstance(op, _FOLLOWERS):
            set_ipu(op, ipu_of(_defining_op(op.operands[0])))
        elif around is not None and (isinstance(op, ipu.YieldOp) or DEVICE not in op.attributes):
            set_ipu(op, ipu_of(around))
        wanted = op.source.data if isinstance(op, ipu.IpuCopyOp) else ipu_of(op)
        for number, value in enumerate(op.operands):
            if is_static(value.type) and (moved := self._on(value, wanted)) is not value:
                op.operands[number] = moved

    def _on(self, value: SSAValue, number: int) -> SSAValue:
        """`value` as IPU `number` has it. It crosses once, however often it is read there."""
        owner = _defining_op(value)
        if ipu_of(owner) == number:
            return value
        if (value, number) not in self._there:
            if is_everywhere(value):
                new = owner.clone_without_regions()
                new.operands = [self._on(operand, number) for operand in owner.operands]
            else:
                new = ipu.IpuCopyOp.of(value, source=ipu_of(owner), destination=number)
                new.location = owner.location
            set_ipu(new, number)
            at = value.owner
            Rewriter.insert_op(
                new, InsertPoint.at_start(at) if isinstance(at, Block) else InsertPoint.after(at)
            )
            self._there[value, number] = new.results[0]
        return self._there[value, number]


@dataclass(frozen=True)
class IpuShard(ModulePass):
    """Follows the ops' `ipu.device` attributes if any has one, and otherwise cuts the graph itself.

    An op without the attribute is on IPU 0, or on that of the op around it. A constant or an input
    is stored on each IPU that reads it; a parameter lies on one, and is copied to the others.
    """

    name = "ipu-shard"

    ipus: int = 1

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        count = max(self.ipus, ipus_of(op))
        for reduction in [inner for inner in op.walk() if isinstance(inner, ipu.AllReduceOp)]:
            _expand(reduction)
        for inner in op.walk():
            ends = inner.settings().values() if isinstance(inner, ipu.IpuCopyOp) else ()
            if (highest := max([ipu_of(inner), *ends])) >= count:
                raise InvalidInputError(
                    f"{node_of(inner)} is placed on IPU {highest}, which needs "
                    f"ipus={highest + 1} (--ipus) or more, not {count}"
                )
        if count > 1:
            set_ipus(op, count)
            _Sharding(op, count)
            erase_dead_ops(op)
