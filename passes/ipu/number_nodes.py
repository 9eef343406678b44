"""The `ipu-number-nodes` pass."""

from dataclasses import dataclass
from itertools import count

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult
from xdsl.passes import ModulePass

from ...dialects.attributes import Int
from ...dialects.ipu import AssignOp
from ...dialects.origins import NODE, node_number, stepped_weight


@dataclass(frozen=True)
class IpuNumberNodes(ModulePass):
    """Gives each op that has operands or regions a number of its own, as `ipu.node`.

    The ops that it is lowered to inherit the number, and so do those of its gradient. `ipu-shard`
    cuts only between numbers, which keeps a layer's backward pass beside its weights. An op that
    has a number keeps it, and the optimizer's ops get none. What only stores a node's result, as a
    batch norm's running statistics are stored, shares the number of that node.
    """

    name = "ipu-number-nodes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        unused = count(1 + max((n for n in map(node_number, op.ops) if n is not None), default=-1))
        for node in (x for x in op.ops if x.operands or x.regions):
            if node_number(node) is None and stepped_weight(node) is None:
                sources = (x.op for x in node.operands if isinstance(x, OpResult))
                shared = [n for n in map(node_number, sources) if n is not None]
                number = shared[0] if shared and _only_stores(node) else next(unused)
                node.attributes[NODE] = Int(number)


def _only_stores(op: Operation) -> bool:
    """Returns whether `op` is an assignment, or nothing but assignments read its results."""
    readers = [use.operation for result in op.results for use in result.uses] or [op]
    return all(isinstance(reader, AssignOp) for reader in readers)
