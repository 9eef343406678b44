"""The `ipu-fix-caches` pass, which `ipuc.Generator` adds to the pipeline."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import uniform_value
from ...dialects.module import Node
from ...dialects.naming import CACHE, relabelled
from ...dialects.state import state_of
from ...dialects.types import spec_of
from ...errors import UnsupportedError
from ...target.dtypes import INT32
from ..rewriting import erase_dead_ops, replace_op

SLOTS = "cache_slots"
"""The name of the input `[batch, 2 * new tokens]`: each new key's own slot, then its second."""


def _before_casts(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, ipu.CastOp):
        value = value.owner.input
    return value


def _readers(value: SSAValue) -> list[Operation]:
    """Returns the ops that read `value` or a cast of it."""
    ops = [use.operation for use in value.uses]
    return [x for op in ops for x in (_readers(op.result) if isinstance(op, ipu.CastOp) else [op])]


def _appends(op: object, past: SSAValue) -> bool:
    parts = op.operands if isinstance(op, ipu.ConcatOp) else ()
    return [_before_casts(part) is past for part in parts] == [True, False]


def _write_in_place(past: ipu.InputOp, present: ipu.ConcatOp, slots: Tensor) -> None:
    """Gives `past` the length of `present`, and replaces each append to it by a scatter."""
    axis, shape, old = present.axis.data, spec_of(present.result).shape, spec_of(past.result)
    cache = GraphBuilder.before(past).input(past.tensor.data, shape, old.dtype)
    for op in _readers(past.result):
        if _appends(op, past.result) and op.result_types == present.result_types:
            graph = GraphBuilder.before(op)
            graph.location = relabelled(op, "CacheUpdate")
            new, rows = graph.tensor(op.operands[1]), graph.tensor(slots.value)
            # With one row, the batch may share its axis with the heads.
            batch_axes = int(rows.shape[0] == shape[0])
            written = graph.op(
                ipu.ScatterOp,
                graph.tensor(cache.value).astype(new.dtype),
                rows if batch_axes else rows.reshape(-1),
                graph.concat([new, new], axis),
                axis=axis,
                batch_axes=batch_axes,
            )
            replace_op(op, [written.value])
    replace_op(past, [cache.along(axis, slice(old.shape[axis])).value])


def _cleared(op: object, past: SSAValue) -> SSAValue | None:
    """Returns `past`, or its cast, if `op` is a scatter into `where(mask, past, 0)`."""
    mask = op.data.owner if isinstance(op, ipu.ScatterOp) else None
    if isinstance(mask, ipu.WhereOp) and uniform_value(mask.operands[2]) == 0:
        return mask.operands[1] if _before_casts(mask.operands[1]) is past else None
    return None


@dataclass(frozen=True)
class IpuFixCaches(ModulePass):
    """Turns a decoder's growing caches into caches of a fixed length, which a run updates in place.

    An exported decoder appends its new keys to the past ones, so its cache grows with each run:

        %past = ipu.input {tensor = "past"} : tensor<1x7x4xf32>
        %present = ipu.concat %past, %new {axis = 1} : tensor<1x8x4xf32>

    The pass gives the cache the length of the result, and scatters the new keys into it:

        %past = ipu.input {tensor = "past"} : tensor<1x8x4xf32>
        %twice = ipu.concat %new, %new {axis = 1} : tensor<1x2x4xf32>
        %present = ipu.scatter %past, %slots, %twice {axis = 1, batch_axes = 1} : tensor<1x8x4xf32>

    The new input `cache_slots` gives each key two slots, such as [3, 7] for the fourth token. Later
    runs find the key in the first. The second is at the end, where the model's causal mask expects
    this run's keys. The caller's attention mask must hide the first, and the unused slots.

    A decoder that already scatters its keys may set the unused slots to zero beforehand. The pass
    removes that step, which would rewrite the whole cache in each run.
    """

    name = "ipu-fix-caches"

    batch: int = 1

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pairs, slots = state_of(op), None
        inputs = {port.tensor.data: port for port in op.ops if isinstance(port, ipu.InputOp)}
        outputs = {port.tensor.data: port for port in op.ops if isinstance(port, ipu.OutputOp)}
        for name, output in pairs.items():
            past, present = inputs[name], _before_casts(outputs[output or ""].operands[0]).owner
            past.location = relabelled(past, CACHE)
            if isinstance(present, ipu.ConcatOp) and _appends(present, past.result):
                count = spec_of(present.operands[1]).shape[present.axis.data]
                location = Node(SLOTS, "Input").location()
                start = GraphBuilder(InsertPoint.at_start(op.body.block), location)
                slots = slots or [start.input(SLOTS, (self.batch, 2 * count), INT32)]
                _write_in_place(past, present, slots[0])
            elif isinstance(present, Operation) and (kept := _cleared(present, past.result)):
                present.operands[0] = kept
            else:
                raise UnsupportedError(
                    f"cannot keep {name!r} on the chip: {output!r} is not it with new keys appended"
                )
        erase_dead_ops(op)
