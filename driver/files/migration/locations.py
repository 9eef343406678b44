"""Gives unfinished IR the attributes for what earlier releases read from its locations."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ....dialects.attributes import Int, Text
from ....dialects.module import Node, node_of, phase_of
from ....dialects.origins import NODE, OPTIMIZER
from ....dialects.ports import mark_ports, ports_with
from ....dialects.training import HAS_BACKWARD_PASS, SUBGRAPH_WEIGHT


def read_old_locations(module: ModuleOp) -> None:
    """Marks the optimizer's ops, the nodes, the statistics, unreached gradients and weights."""
    if phase_of(module) in ("ipu", "vertex"):
        return
    is_differentiated, numbers = HAS_BACKWARD_PASS in module.attributes, dict[Node, int]()
    gradients = ports_with(module, "gradient")
    for op in module.walk():
        node, is_outer = node_of(op), op.parent_op() is module
        source = op.operands[0].owner if op.operands else None
        if op.name == "onnx.Constant" and node.op == "Parameter" and not is_outer:
            if phase_of(module) is None:
                op.attributes[SUBGRAPH_WEIGHT] = Text(node.name)
        elif node.op == "Optimizer" and op.dialect_name() == "ipu":
            op.attributes[OPTIMIZER] = Text(node.name)
        elif is_differentiated and is_outer and node.name:
            op.attributes[NODE] = Int(numbers.setdefault(node, len(numbers)))
        if not (is_outer and isinstance(source, Operation)):
            continue
        if op.name == "ipu.assign" and node.op == "BatchNormalization":
            if isinstance(name := source.properties.get("tensor"), Text):
                mark_ports(module, "statistic", [name.data])
        elif op.name == "ipu.output" and node.name in gradients and node_of(source) == node:
            mark_ports(module, "unreached", [node.name])
