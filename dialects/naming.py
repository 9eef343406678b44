"""The nodes of ops that a pass merges or adds, and so are no one node of the user's model.

They are for reports and messages. Nothing that a pass decides depends on them.
"""

from collections.abc import Iterable
from itertools import takewhile

from xdsl.dialects.builtin import LocationAttr, NameLoc
from xdsl.ir import Operation

from .module import Node, node_of

CACHE = "Cache"
"""The op of the node of a state that holds a decoder's keys or values."""


def relabelled(op: Operation, kind: str) -> LocationAttr:
    """Returns the location of `op` with `kind` as its node's op. An unknown one stays so."""
    is_known = isinstance(op.location, NameLoc)
    return node_of(op)._replace(op=kind).location() if is_known else op.location


def node_among(nodes: Iterable[Node], name: str, kind: str) -> Node:
    """Returns a new node in the innermost module that holds all of `nodes`.

    For the scopes `layer/attention/q/linear` and `layer/attention/k/linear`, a new MatMul has the
    scope `layer/attention/MatMul`.
    """
    paths = [node.path.split("/")[:-1] for node in nodes]
    shared = takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))
    scope = "/".join([*(level[0] for level in shared), kind]) if any(paths) else ""
    return Node(name, kind, scope)


def merged_node(ops: Iterable[Operation]) -> Node:
    """Returns the node of an op that does the work of all `ops`, and is named after them."""
    first, *others = nodes = list(dict.fromkeys(map(node_of, ops)))
    if not others:
        return first
    name = " + ".join(dict.fromkeys(node.name for node in nodes if node.name))
    return node_among(nodes, name, first.op)._replace(line=first.line)
