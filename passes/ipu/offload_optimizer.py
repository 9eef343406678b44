"""The `ipu-offload-optimizer` pass."""

import warnings
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder
from ...dialects.types import spec_of
from ...dialects.views import Reshape
from ...errors import CompileWarning
from .support.optimizer_step import state_of_weights


def _load_for_readers(value: SSAValue, name: str) -> None:
    """Replaces `value` by loads from the buffer `name`: one in each block that reads it."""
    shape, dtype = spec_of(value)
    by_block = {use.operation.parent for use in value.uses}
    for block in filter(None, by_block):
        uses = [use for use in value.uses if use.operation.parent is block]
        readers = {use.operation for use in uses}
        graph = GraphBuilder.before(min(readers, key=block.get_operation_index))
        loaded = graph.op(ipu.RemoteLoadOp, buffer=name, shape=shape, dtype=dtype)
        for use in uses:
            use.operation.operands[use.index] = loaded.value


def _store(value: SSAValue, name: str) -> None:
    graph = GraphBuilder.after(value)
    graph.ops(ipu.RemoteStoreOp, graph.tensor(value), buffer=name)


def _keep_within(step: ipu.PeriodicOp, number: int, name: str) -> None:
    """Makes the body of `step` load and store a value that it has carried."""
    block, end = step.body.block, step.body.block.last_op
    assert end is not None
    _store(end.operands[number], name)
    end.operands = _without(end, number)
    _load_for_readers(block.args[number], name)
    block.erase_arg(block.args[number])
    operands, body = _without(step, number + 1), step.detach_region(0)
    new = GraphBuilder.before(step).insert(step.of(*operands, regions=[body], **step.settings()))
    results: list[SSAValue | None] = [*new.results[:number], None, *new.results[number:]]
    Rewriter.replace_op(step, [], results)


def _without(op: Operation, number: int) -> list[SSAValue]:
    return [*op.operands[:number], *op.operands[number + 1 :]]


def _offload(state: ipu.ParameterOp, assign: ipu.AssignOp) -> None:
    name, (shape, dtype), new = state.tensor.data, spec_of(state.result), assign.value
    Rewriter.erase_op(assign)
    if isinstance(new, OpResult) and isinstance(new.op, ipu.PeriodicOp):
        _keep_within(new.op, new.index, name)
    else:
        _store(new, name)
    _load_for_readers(state.result, name)
    value = state.value.data.view(Reshape((1, *state.value.data.shape)))
    settings = {"slots": 1, "shape": shape, "dtype": dtype, "value": value, "shards": state.shards}
    GraphBuilder.before(state).insert(ipu.RemoteBufferOp.make(buffer=name, **settings))
    Rewriter.erase_op(state)


@dataclass(frozen=True)
class IpuOffloadOptimizer(ModulePass):
    """Keeps the optimizer's state for each weight in a remote buffer of the same name.

    A step loads it just before its first reader, and stores it as soon as it is updated. A run that
    takes no step, as while gradients accumulate, leaves it where it is.

        %v = ipu.parameter {tensor = "v"}        %v = ipu.remote_load {buffer = "v"}
        %next = ipu.add %v, %g             ->    %next = ipu.add %v, %g
        ipu.assign %v, %next                     ipu.remote_store %next {buffer = "v"}
    """

    name = "ipu-offload-optimizer"

    remote_optimizer: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.remote_optimizer:
            return
        assigns = {x.parameter: x for x in op.ops if isinstance(x, ipu.AssignOp)}
        if not (held := state_of_weights(op)):
            message = "remote_optimizer has no effect: this optimizer keeps no state for a weight"
            warnings.warn(message, CompileWarning, 2)
        for state in held:
            _offload(state, assigns[state.result])
