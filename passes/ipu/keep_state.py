"""The `ipu-keep-state` pass."""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import ipu
from ...dialects.entries import earlier_entries
from ...dialects.ipu import GraphBuilder
from ...dialects.ports import mark_ports, ports_with
from ...dialects.state import state_of
from ...dialects.types import spec_of
from ...errors import InvalidInputError, UnsupportedError
from ...target.dtypes import FLOAT16, FLOAT32
from ..rewriting import erase_dead_ops, replace_op


def _is_cast(op: object, source: object, to: object) -> TypeGuard[ipu.CastOp]:
    return isinstance(op, ipu.CastOp) and (spec_of(op.input).dtype, op.to.data) == (source, to)


def _keep(held: ipu.InputOp, output: Operation | None, is_narrow_elsewhere: bool) -> bool:
    """Makes a parameter of an input, assigns it `output`, and returns whether it was narrowed.

    State that this entry point only writes has the type in which an earlier one holds it.
    """
    name, spec, readers = held.tensor.data, spec_of(held.result), list(held.result.uses)
    if output is not None and (new := spec_of(output.operands[0])) != spec:
        raise InvalidInputError(f"the state {name!r} is a {spec}, so a {new} cannot replace it")
    narrows = bool(readers) and all(_is_cast(use.operation, FLOAT32, FLOAT16) for use in readers)
    narrows &= output is None or _is_cast(output.operands[0].owner, FLOAT16, FLOAT32)
    narrows |= is_narrow_elsewhere and not readers
    zeros = np.broadcast_to(np.zeros((), FLOAT16 if narrows else spec.dtype), spec.shape)
    parameter = GraphBuilder.before(held).parameter(name, zeros).value
    for replaced in [*(use.operation for use in readers if narrows), held]:
        replace_op(replaced, [parameter])
    if output is not None:
        graph, value = GraphBuilder.before(output), output.operands[0]
        value = value.owner.input if narrows and _is_cast(value.owner, FLOAT16, FLOAT32) else value
        graph.assign(graph.tensor(parameter), graph.tensor(value).astype(zeros.dtype))
    return narrows


@dataclass(frozen=True)
class IpuKeepState(ModulePass):
    """Makes a parameter of each input that is state, and assigns it its output.

    That output is no longer returned, unless `outputs` asks for it. Float32 state that is only
    read and written in float16 is held so. Until this pass, state is an input like any other: it is
    rebatched and not trained, and nothing is assumed of its values.
    """

    name = "ipu-keep-state"

    outputs: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (pairs := state_of(op)):
            return
        erase_dead_ops(op)
        inputs = {port.tensor.data: port for port in op.ops if isinstance(port, ipu.InputOp)}
        outputs = {port.tensor.data: port for port in op.ops if isinstance(port, ipu.OutputOp)}
        kept = {held.tensor.data for held in op.ops if isinstance(held, ipu.ParameterOp)}
        narrowed = set[str]()
        elsewhere = {x for entry in earlier_entries(op) for x in ports_with(entry, "narrowed")}
        for name, output in pairs.items():
            if name in kept - inputs.keys():
                continue
            if name not in inputs or (output is not None and output not in outputs):
                raise UnsupportedError(
                    f"{name!r} cannot be state, as the tiles cannot hold its type"
                )
            if _keep(inputs[name], outputs[output] if output else None, name in elsewhere):
                narrowed.add(name)
        for name in {y for y in pairs.values() if y and y in outputs}.difference(self.outputs):
            Rewriter.erase_op(outputs[name])
        mark_ports(op, "narrowed", narrowed)
        erase_dead_ops(op)
