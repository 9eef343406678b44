"""Turns a finished trace into a module, with regions for its host scopes and named ports."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import host, onnx
from ..dialects.module import Node
from .trace import HostScope


def outline(scope: HostScope) -> None:
    """Moves the ops of a host scope into a `host.region`.

    This must wait for the end of the trace, which shows what values are used outside the scope.
    """
    if not scope.ops:
        return
    inside = dict.fromkeys(inner for op in scope.ops for inner in op.walk())
    used = dict.fromkeys(value for op in inside for value in op.operands)
    block, inputs = Block(), list[SSAValue]()
    for value in used:
        owner = value.owner
        if (owner if isinstance(owner, Operation) else owner.parent_op()) in inside:
            continue
        if isinstance(owner, onnx.ConstantOp):
            block.add_op(copy := owner.clone())
            copy.location, local = owner.location, copy.output
        else:
            inputs.append(value)
            local = block.insert_arg(value.type, len(block.args))
        value.replace_uses_with_if(local, lambda use: use.operation in inside)
    results = (result for op in scope.ops for result in op.results)
    leaving = [r for r in results if any(use.operation not in inside for use in r.uses)]
    region = host.RegionOp.make(
        inputs, [value.type for value in leaving], [Region(block)], label=scope.label
    )
    region.location = Node(scope.label, "outside_compilation_scope").location()
    scope.block.insert_op_before(region, scope.ops[0])
    for value, result in zip(leaving, region.results, strict=True):
        value.replace_uses_with_if(result, lambda use: use.operation not in inside)
    for op in scope.ops:
        op.detach()
        block.add_op(op)
    block.add_op(host.YieldOp.make(leaving))


def as_module(function: Block, inputs: Sequence[str], outputs: Sequence[str]) -> ModuleOp:
    """Returns a module with a copy of `function`, a block that ends in a yield.

    The block's arguments and yielded values become ports, named by `inputs` and `outputs`.
    """
    block, values = Block(), dict[SSAValue, SSAValue]()
    for name, argument in zip(inputs, function.args, strict=True):
        block.add_op(source := onnx.InputOp.make((), [argument.type], tensor=name))
        source.location, values[argument] = Node(name, "Input").location(), source.result
    *ops, end = function.ops
    block.add_ops([op.clone(values) for op in ops])
    for name, value in zip(outputs, end.operands, strict=True):
        block.add_op(sink := onnx.OutputOp.make([values[value]], tensor=name))
        sink.location = Node(name, "Output").location()
    return ModuleOp(Region(block))
