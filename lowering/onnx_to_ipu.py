"""Lowers the `onnx` dialect to the `ipu` dialect, or lists all that the tiles cannot run."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ..dialects import ipu, onnx
from ..dialects.base import BaseOp, require
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.module import node_of
from ..dialects.types import is_static, spec_of
from ..errors import UnsupportedError
from ..passes.rewriting import blamed_on, erase_dead_ops, replace_op
from .onnx_rules import apply_rule, unsupported_reason
from .onnx_rules.support import inherent_reason


@dataclass(frozen=True)
class OnnxToIpu(ModulePass):
    """Replaces each `onnx` op by what its rule builds."""

    name = "onnx-to-ipu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        refusals = _Refusals()
        for source in list(op.ops):
            if not isinstance(source, BaseOp) or source.dialect_name() != "onnx":
                continue
            if reason := unsupported_reason(source) or _lower(source, refusals.unknown):
                refusals.add(source, reason)
        refusals.raise_if_any()
        for leftover in list(op.ops):
            if isinstance(leftover, onnx.ParameterOp) and leftover.result.first_use is None:
                op.body.block.erase_op(leftover)
        erase_dead_ops(op)


class _Refusals:
    """The nodes to blame, without those that fail only because an earlier one does."""

    def __init__(self) -> None:
        self.lines: dict[str, None] = {}
        self.refused: set[SSAValue] = set()
        self.unknown: set[SSAValue] = set()
        """Values whose shape or content hangs on a shape that is known only at run time."""

    def add(self, op: BaseOp, reason: str) -> None:
        if isinstance(op, onnx.ConstantOp | onnx.ParameterOp):
            return  # its readers are refused, by name
        follows = not self.unknown.isdisjoint(op.operands)
        if follows or not all(map(is_static, op.result_types)):
            self.unknown.update(op.results)
        self.refused.update(op.results)
        if isinstance(op, onnx.OutputOp) and self.refused.issuperset(op.operands):
            return
        if not follows or inherent_reason(op):
            self.lines[f"  {_subject(op)}: {reason}"] = None

    def raise_if_any(self) -> None:
        if self.lines:
            raise UnsupportedError("\n".join(["the tiles cannot run this model:", *self.lines]))


def _subject(op: BaseOp) -> str:
    if isinstance(op, onnx.InputOp | onnx.OutputOp):
        return f"{'input' if op.results else 'output'} {op.tensor.data!r}"
    return str(node_of(op))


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
    if isinstance(op, onnx.ConstantOp | onnx.ParameterOp):
        return [builder.op(ipu.ConstantOp, value=op.value)]
    specs = [spec_of(result) for result in op.results]
    if all(0 in spec.shape for spec in specs):
        return [builder.full(shape, 0, dtype) for shape, dtype in specs]
    assert isinstance(op, onnx.OnnxOp)
    return apply_rule(op, builder)
