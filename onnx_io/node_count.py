"""Checks a model against the limits on nodes and nesting, before any function is expanded."""

from collections.abc import Mapping, Sequence

from onnx import FunctionProto, NodeProto

from ..dialects.limits import MAX_NESTING, MAX_NODES
from ..errors import InvalidInputError

_Key = tuple[str, str, str]


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InvalidInputError(
            f"a function calls itself, or graphs nest more than {MAX_NESTING} deep"
        )


def check_node_count(nodes: Sequence[NodeProto], functions: Mapping[_Key, FunctionProto]) -> None:
    """Raises an error if the graph has too many nodes or levels, with its functions expanded."""
    bodies: dict[_Key, int] = {}

    def count(nodes: Sequence[NodeProto], depth: int) -> int:
        check_nesting(depth)
        total = len(nodes)
        for node in nodes:
            if total > MAX_NODES:
                break
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if key not in bodies:
                    bodies[key] = count(functions[key].node, depth + 1)
                total += bodies[key]
            total += sum(count(a.g.node, depth + 1) for a in node.attribute if a.HasField("g"))
        return total

    if count(nodes, 0) > MAX_NODES:
        raise InvalidInputError(
            f"with its functions expanded, the model has more nodes than the limit of {MAX_NODES:,}"
        )
