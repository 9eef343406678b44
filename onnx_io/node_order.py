"""Sorts the nodes of a graph topologically, since not every exporter does."""

import heapq
from collections.abc import Sequence

from onnx import NodeProto

from ..errors import InvalidInputError


def tensors_read(node: NodeProto) -> set[str]:
    """The names of the node's inputs, and of the outer tensors that its subgraphs read."""
    names = set(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        inner = {info.name for info in graph.output}.union(*map(tensors_read, graph.node))
        inner -= {name for child in graph.node for name in child.output}
        names |= inner - {item.name for item in (*graph.input, *graph.initializer)}
    return names - {""}


def in_dependency_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """`nodes` with each after those that it reads from. An order that is already valid is kept."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output}
    waits_for = [
        {producer[name] for name in tensors_read(node) if name in producer} for node in nodes
    ]
    if all(max(sources) < index for index, sources in enumerate(waits_for) if sources):
        return list(nodes)
    readers: list[list[int]] = [[] for _ in nodes]
    for index, sources in enumerate(waits_for):
        for source in sources:
            readers[source].append(index)
    ready = [index for index, sources in enumerate(waits_for) if not sources]
    ordered: list[NodeProto] = []
    while ready:
        ordered.append(nodes[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waits_for[reader].remove(index)
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        index, seen = next(i for i, sources in enumerate(waits_for) if sources), set[int]()
        while index not in seen:
            seen.add(index)
            index = min(waits_for[index])
        node = nodes[index]
        name = node.name or node.output[0]
        raise InvalidInputError(f"the graph has a cycle through node {name!r} ({node.op_type})")
    return ordered
