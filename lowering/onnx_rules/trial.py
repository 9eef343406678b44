"""Finds out whether an ONNX rule supports an op, by running it on a copy of the op."""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import ipu, onnx
from ...dialects.ipu import GraphBuilder
from ...dialects.ipu.builder import MAX_FOLDED_ELEMENTS
from ...dialects.module import replicas_of, set_replicas
from ...dialects.types import type_key
from ...errors import UnsupportedOnTilesError
from ...passes.rewriting import blamed_on
from .registry import apply_rule, known_blob


class RuleTrials:
    """Runs ONNX rules on copies of ops. It caches the outcomes, as a model repeats its layers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, str | None] = {}

    def unsupported_reason(self, op: onnx.OnnxOp) -> str | None:
        """Why the rule of `op` does not support it, or None.

        The op must have no subgraph, and have passed the checks in `support`.
        """
        operands = tuple(map(_fingerprint, op.operands))
        results = tuple(map(type_key, op.result_types))
        key = (type(op), tuple(op.properties.items()), operands, results)
        if key not in self._known:
            self._known[key] = _try(op)
        return self._known[key]


def _fingerprint(value: SSAValue) -> Hashable:
    """What a rule's outcome may depend on: the type of `value`, and a small constant's elements."""
    if (blob := known_blob(value)) is None:
        return type_key(value.type)
    return blob if blob.size <= MAX_FOLDED_ELEMENTS else blob.spec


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
        except UnsupportedOnTilesError as error:
            return str(error)
        finally:
            scratch.drop_all_references()
    return None
