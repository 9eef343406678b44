"""Writes a module that was made from a capture as an ONNX model, which onnxruntime can run."""

from collections import Counter
from collections.abc import Callable

from onnx import ModelProto, helper, numpy_helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import onnx
from ..dialects.module import node_of
from ..errors import UnsupportedError
from ..onnx_io.builder import Builder, Value
from ..onnx_io.export import Names, export_node
from ..onnx_io.functions import expand_function
from ..onnx_io.importer import SCOPES
from ..onnx_io.inference import Inference
from ..onnx_io.tensors import export_type
from ..passes.rewriting import erase_dead_ops, replace_op

OPSET, _IR_VERSION = 28, 13
"""The newest versions that onnxruntime reads."""


def _expm1(b: Builder, x: Value) -> Value:
    return b.op("Tanh", x * 0.5) * (b.op("Exp", x) + 1)


def _log1p(b: Builder, x: Value) -> Value:
    """Returns log(1 + x), corrected for the rounding of the sum."""
    plain = b.op("Log", total := x + 1)
    is_small = b.op("Abs", x) < 0.5
    return is_small.where(plain - (total - 1 - x) / total, plain)


_SPELLINGS: dict[type[Operation], Callable[..., Value]] = {
    onnx.Expm1Op: _expm1,
    onnx.Log1pOp: _log1p,
}
"""The ops that `OPSET` lacks, and of which ONNX has no function body."""
_EXPANDED = onnx.GroupedMatMulOp, onnx.LogCumSumExpOp
"""The others that it lacks."""


def _downgrade(module: ModuleOp) -> None:
    inference = Inference()
    while late := [op for op in module.walk() if isinstance(op, (*_SPELLINGS, *_EXPANDED))]:
        for op in late:
            b = Builder(
                Block(), op.location, inference if op.operands[0].type != onnx.UNKNOWN else None
            )
            if spell := _SPELLINGS.get(type(op)):
                values = [spell(b, *b.wrap(op.operands)).ssa]
            else:
                assert isinstance(op, onnx.OnnxOp)
                values = expand_function(op, b.block)
            if values is None:
                raise UnsupportedError(f"{node_of(op)} cannot be written in opset {OPSET}")
            Rewriter.inline_block(b.block, InsertPoint.before(op))
            replace_op(op, values)


def export_module(module: ModuleOp) -> ModelProto:
    """Returns the model for a module of plain `onnx` ops, which it rewrites."""
    for op in (op for op in module.walk() if isinstance(op, onnx.CustomOp)):
        raise UnsupportedError(f"{node_of(op)} runs in PyTorch, and has no form in ONNX")
    outputs = {op: op.value.type for op in module.ops if isinstance(op, onnx.OutputOp)}
    _downgrade(module)
    erase_dead_ops(module)
    opsets = [helper.make_opsetid("", OPSET)]
    model = ModelProto(ir_version=_IR_VERSION, opset_import=opsets, producer_name="ipuc")
    graph, names, counts = model.graph, Names(), Counter[str]()
    graph.name = "main"
    for op in module.ops:
        if isinstance(op, onnx.InputOp):
            names[op.result] = op.tensor.data
            graph.input.append(helper.make_value_info(op.tensor.data, export_type(op.result.type)))
        elif isinstance(op, onnx.ParameterOp) and op.result.first_use:
            names[op.result] = op.tensor.data
            graph.initializer.append(numpy_helper.from_array(op.value.array, op.tensor.data))
        elif isinstance(op, onnx.OnnxOp):
            node, source = graph.node.add(), node_of(op)
            node.CopyFrom(export_node(op, names))
            counts[source.name] += 1
            node.name = f"{source.name}:{counts[source.name]}"
            node.metadata_props.add(key=SCOPES, value=repr(source.scope.split("/")))
    taken = set(names.values())
    for op, type in outputs.items():
        name = op.tensor.data + "_out" * (op.tensor.data in taken)  # as a cache has its input's
        graph.node.append(helper.make_node("Identity", [names[op.value]], [name]))
        graph.output.append(helper.make_value_info(name, export_type(type)))
    return model
