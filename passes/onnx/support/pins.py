"""Pins, which mark the nodes that the user wants on the host. Replacements inherit a pin."""

from collections.abc import Collection

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation

from ....dialects.module import select_ops
from ....dialects.onnx import OnnxOp

PINNED = "host.pinned"


def pin_nodes(module: ModuleOp, names: Collection[str]) -> None:
    """Pins every op of the nodes and modules that match `names`."""
    ops = (op for op in module.walk() if isinstance(op, OnnxOp))
    for op in select_ops(ops, names, "host_nodes (--host-node)", "node"):
        op.attributes[PINNED] = UnitAttr()


def is_pinned(op: Operation) -> bool:
    return PINNED in op.attributes
