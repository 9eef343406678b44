"""What the collectives of `ipu` and `vertex` share: their operators, and the groups of replicas."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.ir import Operation
from xdsl.irdl import prop_def

from ..target.chip import MAX_REPLICAS
from ..target.dtypes import Array, kind
from .attributes import Int, Text
from .base import BaseOp, require
from .module import replicas_of
from .types import Spec

OPERATORS = ("add", "mean", "mul", "min", "max", "and", "or", "square_add", "local")
GROUPS = ("all", "consecutive", "orthogonal", "none")
"""The ways to group replicas. These and `OPERATORS` are in the order of PopART's enums."""
SLICES = "slices"
"""The group of the slices of one replica, in a tensor-parallel program."""


def groups_of(replicas: int, group: str, size: int) -> list[range]:
    """Returns the replicas of each group of `size`. Only orthogonal groups are not consecutive."""
    if group == "orthogonal":
        return [range(first, replicas, replicas // size) for first in range(replicas // size)]
    return [range(first, first + size) for first in range(0, replicas, size)]


def shard_spec(whole: Spec, count: int) -> Spec:
    """Returns the type of one of `count` equal chunks of a tensor that is flattened and padded."""
    return Spec((-(-math.prod(whole.shape) // count),), whole.dtype)


def held_spec(op: Operation, whole: Spec, shards: Int | None) -> Spec:
    """Returns the type of what a replica holds of a tensor that `op` declares, and may shard."""
    if shards is None:
        return whole
    is_known = op.parent is None or shards.data == replicas_of(op)
    require(shards.data > 0 and is_known, "there must be one shard for each replica")
    return shard_spec(whole, shards.data)


def shard_of(whole: Array, number: int, count: int) -> Array:
    """Returns chunk `number` of `count` equal chunks of the flattened array, padded with zeros."""
    shard = np.zeros(*shard_spec(Spec(whole.shape, whole.dtype), count))
    part = whole.ravel()[number * shard.size :][: shard.size]
    shard[: part.size] = part
    return shard


class Collective(BaseOp):
    """An op to which each member of a group of replicas gives tensors, with a result for each.

    The operands do not mix. They only travel together, and so share the latency of the links.
    """

    SCATTERS: ClassVar[bool] = False
    GATHERS: ClassVar[bool] = False

    operator = prop_def(Text, default_value=Text("add"))
    group = prop_def(Text, default_value=Text("all"))
    group_size = prop_def(Int, default_value=Int(0))
    """The members of a consecutive or orthogonal group, or the slices. Other groups ignore it."""
    replicas = prop_def(Int, default_value=Int(1))
    """The module's number of replicas, on which the result's shape may depend."""

    @property
    def member_count(self) -> int:
        """The number of replicas in each group."""
        return {"all": self.replicas.data, "none": 1}.get(self.group.data, self.group_size.data)

    def groups(self, slices: int = 1) -> list[range]:
        """Returns the members of each group, where slice s of replica r is `r * slices + s`.

        In a group of replicas, each slice meets the same slice of the others.
        """
        if self.group.data == SLICES:
            return groups_of(self.replicas.data * slices, "consecutive", slices)
        return [
            range(group.start * slices + number, group.stop * slices, group.step * slices)
            for group in groups_of(self.replicas.data, self.group.data, self.member_count)
            for number in range(slices)
        ]

    def result_specs(self, given: Sequence[Spec]) -> list[Spec]:
        """Verifies the properties, and returns the result types for operands of these types."""
        require(len({x.dtype for x in given}) == 1, "expected operands of one element type")
        return list(map(self._result_spec, given))

    def _result_spec(self, given: Spec) -> Spec:
        operator, replicas, members = self.operator.data, self.replicas.data, self.member_count
        require(operator in OPERATORS, f"the operator must be one of {', '.join(OPERATORS)}")
        known = *GROUPS, SLICES
        require(self.group.data in known, f"the group must be one of {', '.join(known)}")
        require(0 < replicas <= MAX_REPLICAS, f"expected 1 to {MAX_REPLICAS} replicas")
        divides = members > 0 and (replicas % members == 0 or self.group.data == SLICES)
        require(divides, f"groups of {members} do not divide {replicas} replicas")
        size = math.prod(given.shape)
        if self.GATHERS:
            require(operator == "add", "a gather takes no operator")
            return Spec((members * size,), given.dtype)
        takes_bools = operator in ("and", "or", "min", "max", "local")
        require(takes_bools or kind(given.dtype) != "b", f"{operator} needs numbers, not bools")
        require(operator != "mean" or kind(given.dtype) == "f", "mean needs floats")
        return shard_spec(given, members) if self.SCATTERS else given
