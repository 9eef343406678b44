"""Lowers the `onnx` dialect to the `ipu` dialect, or lists all that the tiles cannot run."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import host, ipu, onnx
from ..dialects.base import BaseOp, require
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.types import spec_of
from ..passes.rewriting import blamed_on, erase_dead_ops, replace_op
from .onnx_rules import apply_rule, unsupported_reason
from .onnx_rules.refusals import Refusals


@dataclass(frozen=True)
class OnnxToIpu(ModulePass):
    """Replaces each `onnx` op outside host code by what its rule builds."""

    name = "onnx-to-ipu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for unused in list(op.ops):
            if isinstance(unused, onnx.ParameterOp) and unused.result.first_use is None:
                op.body.block.erase_op(unused)
        refusals = Refusals()
        _lower_inside(op, refusals)
        refusals.raise_if_any()
        erase_dead_ops(op)


def _lower_inside(parent: Operation, refusals: Refusals) -> None:
    for op in [op for region in parent.regions for block in region.blocks for op in block.ops]:
        if isinstance(op, host.CodeOp | onnx.YieldOp):
            continue
        if not isinstance(op, BaseOp) or op.dialect_name() != "onnx":
            _lower_inside(op, refusals)
        elif reason := unsupported_reason(op):
            refusals.add(op, reason)
        else:
            _lower_inside(op, refusals)
            if reason := _lower(op, refusals.unknown):
                refusals.add(op, reason)


def _lower(op: BaseOp, unknown: set[SSAValue]) -> str | None:
    """Replaces `op`, or gives the reason why its rule will not."""
    with blamed_on(op):
        try:
            results = _build(op, GraphBuilder.before(op))
        except NotImplementedError as refusal:
            return str(refusal)
        built = [spec_of(result.value) for result in results]
        declared = [spec_of(result) for result in op.results]
        if built != declared:
            found, expected = (", ".join(map(str, specs)) for specs in (built, declared))
            require(False, f"its operands and attributes give {found}, not the declared {expected}")
    values = [result.value for result in results]
    if not unknown.isdisjoint(op.operands):
        unknown.update(values)
    replace_op(op, values)
    return None


def _build(op: BaseOp, builder: GraphBuilder) -> list[Tensor]:
    if isinstance(op, onnx.InputOp):
        return [builder.input(op.tensor.data, *spec_of(op.results[0]))]
    if isinstance(op, onnx.OutputOp):
        builder.output(op.tensor.data, builder.tensor(op.operands[0]))
        return []
    if isinstance(op, onnx.ParameterOp):
        return [builder.op(ipu.ParameterOp, tensor=op.tensor, value=op.value)]
    if isinstance(op, onnx.ConstantOp):
        return [builder.op(ipu.ConstantOp, value=op.value)]
    assert isinstance(op, onnx.OnnxOp)
    return apply_rule(op, builder)
