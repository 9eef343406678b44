"""The `onnx-to-ipu` pass, which applies the rules in `onnx_rules`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..dialects import host, ipu, onnx
from ..dialects.base import BaseOp, require
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.types import spec_of
from ..errors import UnsupportedOnTilesError
from ..passes.rewriting import blamed_on, erase_dead_ops, replace_op
from .onnx_rules import apply_rule, unsupported_reason
from .onnx_rules.unsupported_nodes import UnsupportedNodes


@dataclass(frozen=True)
class OnnxToIpu(ModulePass):
    """Lowers the `onnx` ops outside host code to `ipu` ops, or lists all the unsupported ones."""

    name = "onnx-to-ipu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for unused in list(op.ops):
            if isinstance(unused, onnx.ParameterOp) and unused.result.first_use is None:
                op.body.block.erase_op(unused)
        unsupported = UnsupportedNodes()
        _lower_inside(op, unsupported)
        unsupported.raise_if_any()
        erase_dead_ops(op)


def _lower_inside(parent: Operation, unsupported: UnsupportedNodes) -> None:
    for op in [op for region in parent.regions for block in region.blocks for op in block.ops]:
        if isinstance(op, host.CodeOp | onnx.YieldOp):
            continue
        if not isinstance(op, BaseOp) or op.dialect_name() != "onnx":
            _lower_inside(op, unsupported)
        elif reason := unsupported_reason(op):
            unsupported.add(op, reason)
        else:
            _lower_inside(op, unsupported)
            if reason := _lower(op, unsupported.unknown):
                unsupported.add(op, reason)


def _lower(op: BaseOp, unknown: set[SSAValue]) -> str | None:
    """Replaces `op` by what its rule builds, or returns why the tiles cannot run it."""
    with blamed_on(op):
        try:
            results = _build(op, GraphBuilder.before(op))
        except UnsupportedOnTilesError as error:
            return str(error)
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
