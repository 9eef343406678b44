"""Says what a collective is for, in the words that a report shows."""

from collections import defaultdict
from collections.abc import Sequence

from xdsl.ir import Operation

from ....dialects import ipu
from ....dialects.module import Node, node_of
from ....dialects.naming import merged_node, node_among
from ....dialects.origins import stepped_weight
from ....dialects.types import spec_of

_KINDS: dict[type[Operation], str] = {
    ipu.ReplicatedAllReduceOp: "AllReduce",
    ipu.ReplicatedReduceScatterOp: "ReduceScatter",
    ipu.ReplicatedAllGatherOp: "AllGather",
}
_MAX_NAMED = 3
"""The results of more nodes than this are counted, not listed."""


def _cargo(op: ipu.CollectiveOp) -> str:
    """Returns what a collective in the optimizer's step carries of its weight."""
    if isinstance(op, ipu.ReplicatedAllGatherOp):
        return "new value"
    if op.operator.data == "local":
        return "shard"
    if op.operator.data == "max":
        return "largest gradient"
    is_norm = op.operator.data == "add" and not spec_of(op.inputs[0]).shape
    return "norm" if is_norm else "gradient"


def collective_node(ops: Sequence[ipu.CollectiveOp]) -> Node:
    """Returns the node of one collective that does the work of `ops`, which are of one kind.

    In the optimizer's step its name is like "gradients of 26 weights". Elsewhere it keeps the names
    of the nodes whose results it combines.
    """
    steps, others = defaultdict[str, list[str]](list), list[Operation]()
    for op in ops:
        if (weight := stepped_weight(op)) is None:
            others.append(op)
        else:
            steps[_cargo(op)].append(weight or "all weights")
    kind, parts = _KINDS[type(ops[0])], list[str]()
    if not steps and len(others) <= _MAX_NAMED:
        node = merged_node(others)
        return node if kind in node.op else node._replace(op=kind)  # The model may have its own.
    for cargo, weights in steps.items():
        count = len(set(weights))
        parts.append(f"{cargo}s of {count} weights" if count > 1 else f"{cargo} of {weights[0]}")
    if others:
        is_short = len(others) <= _MAX_NAMED
        parts.append(merged_node(others).name if is_short else f"{len(others)} results of nodes")
    return node_among(map(node_of, ops), " + ".join(parts), kind)
