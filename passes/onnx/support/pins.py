"""Pins, which mark the nodes that the user wants on the host. Replacements inherit a pin."""

from collections.abc import Collection
from difflib import get_close_matches

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation

from ....dialects.module import node_of
from ....dialects.onnx import OnnxOp
from ....errors import InvalidInputError

PINNED = "host.pinned"


def pin_nodes(module: ModuleOp, names: Collection[str]) -> None:
    """Pins every op of the nodes with these names. An unknown name is an error."""
    if not names:
        return
    nodes = {op: node_of(op).name for op in module.walk() if isinstance(op, OnnxOp)}
    wanted, known = set(names), set(nodes.values()) - {""}
    if unknown := wanted - known:
        close = get_close_matches(name := min(unknown), sorted(known), n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise InvalidInputError(f"host_nodes (--host-node): the model has no node {name!r}{hint}")
    for op, name in nodes.items():
        if name in wanted:
            op.attributes[PINNED] = UnitAttr()


def is_pinned(op: Operation) -> bool:
    return PINNED in op.attributes
