"""Names the initializers of loop bodies and branches, whose own names need not be unique."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

Scope: TypeAlias = tuple[str, ...]
"""The way to a subgraph: the function that holds it, if one does, and then a step for each node."""


def function_scope(function: FunctionProto) -> Scope:
    return tuple(filter(None, (function.domain, function.name, function.overload)))


def step_into(node: NodeProto, attribute: str) -> Scope:
    """The step from a graph to the subgraph that one of its nodes has as `attribute`."""
    return next(filter(None, node.output), ""), attribute


def subgraphs(model: ModelProto) -> Iterator[tuple[Scope, GraphProto]]:
    """Each subgraph of the model and of its functions, at any depth."""
    worklist: list[tuple[Scope, Iterable[NodeProto]]] = [((), model.graph.node)]
    worklist += [(function_scope(function), function.node) for function in model.functions]
    for scope, nodes in worklist:
        for node, attribute in ((n, a) for n in nodes for a in n.attribute if a.HasField("g")):
            inner = scope + step_into(node, attribute.name)
            worklist.append((inner, attribute.g.node))
            yield inner, attribute.g


def weight_names(model: ModelProto) -> dict[Scope, dict[str, str]]:
    """For each subgraph, the name as a weight of each of its initializers.

    That is the initializer's own name or, if another tensor has it too, one like "y/body/w".
    """
    held = {scope: _initializer_names(graph) for scope, graph in subgraphs(model)}
    graph = model.graph
    uses = Counter(name for names in held.values() for name in names)
    if uses:
        uses.update(_initializer_names(graph) + [value.name for value in graph.input])
        uses.update(name for node in graph.node for name in node.output)
    return {
        scope: {n: n if uses[n] == 1 else "/".join(map(str, (*scope, n))) for n in names}
        for scope, names in held.items()
    }


def _initializer_names(graph: GraphProto) -> list[str]:
    return [t.name for t in graph.initializer] + [s.values.name for s in graph.sparse_initializer]
