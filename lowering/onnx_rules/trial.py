"""Tries a rule without touching the IR, since only that shows whether it refuses its op."""

import math
from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import ipu, onnx
from ...dialects.ipu import GraphBuilder
from ...dialects.ipu.builder import SMALL_CONSTANT
from ...dialects.module import replicas_of, set_replicas
from ...dialects.types import spec_of
from ...passes.rewriting import blamed_on
from .registry import apply_rule, known_value


class Trials:
    """Remembers the answers, as a model repeats its layers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, str | None] = {}

    def refusal(self, op: onnx.OnnxOp) -> str | None:
        """For an op that has no subgraph and no `unsupported_reason`."""
        operands = tuple(map(_fingerprint, op.operands))
        key = (type(op), tuple(op.properties.items()), operands, tuple(op.result_types))
        if key not in self._known:
            self._known[key] = _try(op)
        return self._known[key]


def _fingerprint(value: SSAValue) -> Hashable:
    if (array := known_value(value)) is None:
        return value.type
    small = math.prod(spec_of(value).shape) <= SMALL_CONSTANT
    return value.type, array.tobytes() if small else None


def _try(op: onnx.OnnxOp) -> str | None:
    scratch = Block()
    set_replicas(ModuleOp(Region(scratch)), replicas_of(op))
    builder = GraphBuilder(InsertPoint.at_end(scratch))
    constants = {
        value: builder.op(ipu.ConstantOp, value=value.owner.value).value
        for value in op.operands
        if isinstance(value.owner, onnx.ConstantOp)
    }
    with blamed_on(op):
        try:
            apply_rule(builder.insert(op.clone(constants)), builder)
        except NotImplementedError as refusal:
            return str(refusal)
        finally:
            scratch.drop_all_references()
    return None
