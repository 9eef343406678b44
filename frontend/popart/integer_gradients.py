"""Lets gradients pass through integers, as PopART's do."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu, onnx
from ...dialects.onnx.types import shape_of, tensor_of
from ...dialects.training import GRADIENT_MARKER
from ...dialects.types import is_static
from ...onnx_io.builder import Builder, Value
from ...onnx_io.inference import Inference
from ...passes.rewriting import replace_op
from ...target.dtypes import FLOAT16, FLOAT32
from ...utils.xdsl_internals import set_type

INTEGER_LOSS = "IntegerLoss___"
_INTEGERS = ("int8", "uint8", "int32", "uint32")
_DATA_OPERANDS: dict[str, int | None] = {
    **dict.fromkeys(("Abs", "Add", "Concat", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Sum")),
    **dict.fromkeys(("Expand", "Flatten", "Gather", "IdentityLoss", "Nop", "ReduceSum"), 1),
    **dict.fromkeys(("Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"), 1),
    **dict.fromkeys(("Transpose", "Unsqueeze"), 1),
}
"""The ops that have a twin, and how many of their operands are data. None stands for all."""


@dataclass(frozen=True)
class AddTwins(ModulePass):
    """Gives each integer that should take a gradient a twin in float32, which computes alike.

    A twin has its integer's exact value, and a cast to a float reads the twin instead:

        n = Cast(x, int32)       n' = ipu.surrogate(Cast(n, float32), x)
        y = Cast(n, float32)     y = n'

    The twin of an input among `gradients` takes its name through a gradient marker. That of the
    loss becomes the loss, and the integer itself is returned as `INTEGER_LOSS`.
    """

    name = "popart-add-twins"

    loss: str | None = None
    gradients: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        twins, active, inference = dict[SSAValue, SSAValue](), set[SSAValue](), Inference()
        for old in list(op.ops):
            is_asked = isinstance(old, onnx.InputOp) and old.tensor.data in self.gradients
            is_source = is_asked or old.regions or GRADIENT_MARKER in old.attributes
            if is_source or isinstance(old, ipu.ParameterOp) or not active.isdisjoint(old.operands):
                active.update(old.results)
            if not all(map(is_static, (*old.operand_types, *old.result_types))):
                continue
            b, replacement = Builder(Block(), old.location, inference), None
            if isinstance(old, onnx.InputOp):
                if is_asked and (x := Value(b, old.result)).has_dtype(*_INTEGERS):
                    b.insert(marker := ipu.GradientMarkerOp.of(_as_float(x, {}), tensor=old.tensor))
                    twins[x.ssa] = marker.result
            elif isinstance(old, onnx.OutputOp):
                if old.tensor.data == self.loss and (x := Value(b, old.value)).has_dtype(
                    *_INTEGERS
                ):
                    b.insert(onnx.OutputOp.make([_as_float(x, twins)], tensor=self.loss))
                    old.set(tensor=INTEGER_LOSS)
            elif isinstance(old, onnx.CastOp) and old.input in active:
                source, result = Value(b, twins.get(old.input, old.input)), Value(b, old.output)
                if source.has_dtype(FLOAT16, FLOAT32) and result.has_dtype(*_INTEGERS):
                    twins[old.output] = _twin(result, source.cast(FLOAT32))
                elif old.input in twins and result.has_dtype(FLOAT16, FLOAT32):
                    active.add(replacement := source.cast(result.dtype).ssa)
            else:
                for result, alike in zip(old.results, _on_twins(b, old, twins), strict=False):
                    twins[result] = _twin(Value(b, result), alike)
            for added in b.block.ops:
                added.attributes |= old.attributes  # which say where the op runs
            Rewriter.inline_block(b.block, InsertPoint.after(old))
            if replacement:
                replace_op(old, [replacement])


def _as_float(x: Value, twins: dict[SSAValue, SSAValue]) -> SSAValue:
    return twins.get(x.ssa) or x.cast(FLOAT32).ssa


def _on_twins(b: Builder, op: Operation, twins: dict[SSAValue, SSAValue]) -> Sequence[Value]:
    """The results of `op` for the twins of its data. It has none if no gradient passes."""
    op_type = op.op_type.data if isinstance(op, onnx.GraphcoreOp) else getattr(op, "OP_TYPE", "")
    data = op.operands[: _DATA_OPERANDS.get(op_type, 0)]
    if not any(operand in twins for operand in data):
        return ()
    copy = op.clone()
    copy.operands = [*(_as_float(Value(b, x), twins) for x in data), *op.operands[len(data) :]]
    for result in copy.results:
        set_type(result, tensor_of(shape_of(result.type), FLOAT32))
    b.insert(copy)
    return [Value(b, result) for result in copy.results]


def _twin(integer: Value, of: Value) -> SSAValue:
    """A float32 tensor with the value of `integer`, and the gradient of `of`."""
    integer.builder.insert(twin := ipu.SurrogateOp.of(integer.cast(FLOAT32).ssa, of.ssa))
    return twin.result
