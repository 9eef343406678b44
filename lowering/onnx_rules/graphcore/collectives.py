"""Collectives over replicas."""

from typing import Any

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from ....dialects.replicas import GROUPS, OPERATORS
from .table import graphcore_rule

_OPERATOR_NAMES = (
    *("Add", "Mean", "Mul", "Min", "Max"),
    *("LogicalAnd", "LogicalOr", "SquareAdd", "Local"),
)


def _properties(
    replicas: int,
    collectiveOperator: int | str = 0,
    collectiveCommGroup: tuple[int, ...] = (0, 0),
    collectiveReplicaGrouping: tuple[int, ...] | None = None,
    replicatedTensorSharding: int = 0,
) -> dict[str, Any]:
    """The properties of an `ipu` collective, from the attributes of PopART's node."""
    if collectiveReplicaGrouping is not None or replicatedTensorSharding:
        require(replicas == 1, "a replica grouping or tensor sharding needs a single replica")
    known = dict(enumerate(OPERATORS)) | dict(zip(_OPERATOR_NAMES, OPERATORS, strict=True))
    require(collectiveOperator in known, f"there is no collective operator {collectiveOperator!r}")
    group, size = collectiveCommGroup
    require(group in range(len(GROUPS)), f"there is no group type {group!r}")
    return {
        "operator": known[collectiveOperator],
        "group": GROUPS[group],
        "group_size": size,
        "replicas": replicas,
    }


@graphcore_rule("ReplicatedAllReduce")
def all_reduce(x: Tensor, *, replicas: int, **attributes: Any) -> Tensor:
    return x.builder.op(ipu.ReplicatedAllReduceOp, x, **_properties(replicas, **attributes))


@graphcore_rule("ReplicatedReduceScatter")
def reduce_scatter(x: Tensor, *, replicas: int, **attributes: Any) -> Tensor:
    return x.builder.op(ipu.ReplicatedReduceScatterOp, x, **_properties(replicas, **attributes))
