"""What each exchange moves, from where, and for whom."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ..analysis.cycles import StepCost
from ..dialects.module import Node, node_of
from ..dialects.vertex import ExchangeOp, IpuCopyOp, LoopOp, layout_of

_MAX_COPIES = 30


def named(node: Node) -> dict[str, str]:
    return {"name": node.name, "op": node.op}


def maker(value: SSAValue) -> Operation:
    """Returns the op that made what a variable holds, before it was moved or entered a loop."""
    while True:
        owner = value.owner
        op = owner.parent_op() if isinstance(owner, Block) else owner
        assert op is not None
        if isinstance(op, LoopOp) and value in op.carried:
            value = op.operands[list(op.carried).index(value)]
        elif isinstance(op, ExchangeOp | IpuCopyOp) and len(op.operands) == 1:
            value = op.operands[0]
        else:
            return op


def movement(step: StepCost) -> dict[str, Any] | None:
    """Returns what an exchange or a copy between IPUs moves, and None for any other step.

    Of several sources, it names the largest.
    """
    if not isinstance(op := step.op, ExchangeOp | IpuCopyOp) or not op.operands:
        return None
    source = max(op.operands, key=lambda x: layout_of(x).tile_count * layout_of(x).block_bytes)
    return {
        "type": str(layout_of(op.result).spec),
        "bytes": int(step.exchanged_bytes + step.link_bytes),
        "source": {**named(node_of(maker(source))), "tiles": layout_of(source).tile_count},
        "sources": len(op.operands),
    }


def copies(steps: Sequence[StepCost], tiles: int) -> dict[str, Any]:
    """Returns the report's `copies`. Each is named for the node that needs it."""
    moving = sorted((s for s in steps if s.exchanged_bytes), key=lambda s: -s.exchanged_bytes)
    return {
        "count": len(moving),
        "largest": [
            {
                **named(step.node),
                "type": str(layout_of(step.op.results[0]).spec),
                "bytes": int(step.exchanged_bytes),
                **(movement(step) or {}),
                "ipu": int(step.ipu(tiles)),
                "cycles": int(step.own.cycles),
                "tiles": int(step.tiles),
            }
            for step in moving[:_MAX_COPIES]
        ],
    }
