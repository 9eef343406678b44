"""Finds the loops whose body never asks to stop, so that their trip count is their length."""

import math

import numpy as np
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import Pure

from ....dialects import onnx
from ....dialects.onnx import constant_of
from ....dialects.types import is_static, spec_of
from ....errors import ExecutionError
from ....evaluator import run_block
from ....onnx_io.inference import SMALL_ELEMENTS

MAX_TRIED_TRIPS = 4096
"""The longest loop for which a condition that reads the counter is computed for every trip."""


def drop_needless_condition(op: onnx.LoopOp) -> None:
    """Makes a typed body hand on its incoming condition, if its own never ends the loop early."""
    body, limit = op.body.block, constant_of(op.M)
    end = body.last_op
    assert end is not None
    if limit is None or limit.size != 1 or end.operands[0] is body.args[1]:
        return
    if (condition := _condition_of(body, end.operands[0])) is None:
        return
    counter, incoming = map(spec_of, condition.args)
    # What the last trip says changes nothing.
    trips = int(limit.item()) - 1 if condition.args[0].first_use else 1
    if trips > MAX_TRIED_TRIPS:
        return

    def continues(trip: int) -> bool:
        arguments = [np.full(counter.shape, trip, counter.dtype), np.ones(incoming.shape, bool)]
        return bool(run_block(condition, arguments)[0].all())

    try:
        if all(map(continues, range(trips))):
            end.operands[0] = body.args[1]
    except ExecutionError:
        return  # If the loop gets that far, it fails there with its own message.


def _condition_of(body: Block, again: SSAValue) -> Block | None:
    """A block that computes `again` from the counter and the condition, if they suffice."""
    needed: set[Operation] = set()
    pending = [again]
    while pending:
        if (value := pending.pop()) in body.args[:2] or value.owner in needed:
            continue
        op = value.owner
        if not isinstance(op, onnx.OnnxOp) or not _is_cheap(op):
            return None
        if op.parent is not body and not isinstance(op, onnx.ConstantOp):
            return None
        needed.add(op)
        pending += op.operands
    block = Block(arg_types=body.arg_types[:2])
    copies = dict[SSAValue, SSAValue](zip(body.args, block.args, strict=False))
    outer = [op for op in needed if op.parent is not body]
    block.add_ops([op.clone(copies) for op in (*outer, *body.ops) if op in needed])
    block.add_op(onnx.YieldOp.make([copies[again]]))
    return block


def _is_cheap(op: onnx.OnnxOp) -> bool:
    small = (
        is_static(t) and math.prod(spec_of(t).shape) <= SMALL_ELEMENTS for t in op.result_types
    )
    return op.has_trait(Pure) and not op.regions and all(small)
