"""Runs a whole model through the host evaluator, with no compiling."""

from onnx import ValueInfoProto, helper
from xdsl.ir import Block

from ipuc.dialects import onnx
from ipuc.driver.executable.inputs import conform_host
from ipuc.evaluator import run_block
from ipuc.onnx_io.importer import import_model


def as_block(model):
    """Returns the model as a block that takes its inputs and yields its outputs."""
    block, outputs = Block(), []
    for op in list(import_model(model).ops):
        op.detach()
        if isinstance(op, onnx.InputOp):
            op.result.replace_all_uses_with(block.insert_arg(op.result.type, len(block.args)))
        elif isinstance(op, onnx.ParameterOp):
            block.add_op(constant := onnx.ConstantOp.of(op.value))
            op.result.replace_all_uses_with(constant.output)
        elif isinstance(op, onnx.OutputOp):
            outputs.append(op.value)
        else:
            block.add_op(op)
    block.add_op(onnx.YieldOp.make(outputs))
    return block


def run_on_host(model, inputs):
    block = as_block(model)
    pairs = zip(inputs, block.arg_types, strict=True)
    return run_block(block, [conform_host("x", value, type) for value, type in pairs])


def node_model(op, inputs, outputs=1, opset=21, domain="", **attributes):
    """A model of one node, and its feeds. None stands for an absent input."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, "the_node", domain=domain, **attributes)
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for name, v in feeds.items()
    ]
    graph = helper.make_graph([node], "g", infos, [ValueInfoProto(name=n) for n in results])
    opsets = [helper.make_opsetid(domain, opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds
