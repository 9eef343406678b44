"""Which part of the model, or of the optimizer's step, an op does the work of.

An op that is built in the place of another inherits these attributes, and so do the ops of its
gradient. They guide where and when it runs, and never change what it computes.
"""

from xdsl.ir import Attribute, Operation

from .attributes import Int, Text

NODE = "ipu.node"
"""The attribute that numbers an op's node, from `ipu-number-nodes` until `ipu-shard`."""
OPTIMIZER = "ipu.optimizer"
"""The attribute of an op of the optimizer's step. It names the weight, or is empty for all."""
SEGMENT = "ipu.segment"
"""The attribute that numbers the checkpointed part of a model that an op is in, if it is in one.
`ipu-recompute` keeps what leaves such a part, and removes the attribute."""


def node_number(op: Operation) -> int | None:
    """Returns the number that `op` shares with the other ops of its node, if it has one."""
    recorded = op.attributes.get(NODE)
    return recorded.data if isinstance(recorded, Int) else None


def stepped_weight(op: Operation) -> str | None:
    """Returns the weight whose step `op` is part of, "" for all, or None if it is in no step."""
    recorded = op.attributes.get(OPTIMIZER)
    return recorded.data if isinstance(recorded, Text) else None


def attributes_to_match(op: Operation) -> frozenset[tuple[str, Attribute]]:
    """Returns the attributes that two ops must share to become one: all but their origins."""
    return frozenset(
        item for item in op.attributes.items() if item[0] not in (NODE, OPTIMIZER, SEGMENT)
    )
