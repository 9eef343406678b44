"""`VariableSettings`: which replicas share a weight, and how a model records that."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx import GraphProto, ValueInfoProto

from ...dialects.replicas import groups_of
from ...passes.optimizers import ReplicaGroup
from .enums import CommGroupType, VariableRetrievalMode
from .errors import popart_exception
from .types import CommGroup

_KEY = "__variable_settings"


@dataclass
class VariableSettings:
    """The groups of replicas that each have a weight of their own, and which of them are read.

    With several groups, the weight's array on the host has a first axis for them.
    """

    sharedVariableDomain: CommGroup = field(default_factory=CommGroup)
    retrievalMode: VariableRetrievalMode = VariableRetrievalMode.OnePerGroup

    def __post_init__(self) -> None:
        if isinstance(mode := self.sharedVariableDomain, VariableRetrievalMode):
            self.sharedVariableDomain, self.retrievalMode = CommGroup(), mode

    def getSharedVariableDomain(self) -> CommGroup:
        return self.sharedVariableDomain

    def getRetrievalMode(self) -> VariableRetrievalMode:
        return self.retrievalMode

    def getRealGroupSize(self, replicaCount: int) -> int:
        domain = self.sharedVariableDomain
        sizes = {CommGroupType.All: replicaCount, CommGroupType.Ungrouped: 1}
        if (size := sizes.get(domain.type, domain.replicaGroupSize)) < 1 or replicaCount % size:
            raise popart_exception(f"{replicaCount} replicas do not make groups of {size}")
        return size

    def getGroupCount(self, replicaCount: int) -> int:
        return replicaCount // self.getRealGroupSize(replicaCount)

    def numReplicasReturningVariable(self, replicaCount: int) -> int:
        reads_all = self.retrievalMode == VariableRetrievalMode.AllReplicas
        return replicaCount if reads_all else self.getGroupCount(replicaCount)

    def groups(self, replicaCount: int) -> list[list[int]]:
        """Returns the replicas of each group."""
        return list(map(list, groups_of(replicaCount, *self.collective_group(replicaCount))))

    def shapeOnHost(self, replica_shape: Sequence[int], replicaCount: int) -> list[int]:
        count = self.getGroupCount(replicaCount)
        return [count, *replica_shape] if count > 1 else list(replica_shape)

    def shapeOnReplica(
        self, full_shape: Sequence[int], replicaCount: int, name: str = ""
    ) -> list[int]:
        if (count := self.getGroupCount(replicaCount)) == 1:
            return list(full_shape)
        if list(full_shape[:1]) != [count]:
            raise popart_exception(
                f"The weight {name!r} has {count} groups, which must be the first extent of its "
                f"shape, {list(full_shape)}"
            )
        return list(full_shape[1:])

    def collective_group(self, replicas: int) -> ReplicaGroup:
        """Returns the groups as a collective op of ipuc names them."""
        is_orthogonal = self.sharedVariableDomain.type == CommGroupType.Orthogonal
        return "orthogonal" if is_orthogonal else "consecutive", self.getRealGroupSize(replicas)


def record_settings(weight: ValueInfoProto, settings: VariableSettings) -> None:
    """Keeps `settings` in the metadata of a weight's input."""
    domain = settings.sharedVariableDomain
    numbers = domain.type, domain.replicaGroupSize, settings.retrievalMode
    weight.metadata_props.add(key=_KEY, value=" ".join(str(int(n)) for n in numbers))


def recorded_settings(graph: GraphProto) -> dict[str, VariableSettings]:
    """Returns the settings of each weight that has any."""
    found: dict[str, VariableSettings] = {}
    for info in graph.input:
        for entry in (entry for entry in info.metadata_props if entry.key == _KEY):
            try:
                type, size, mode = map(int, entry.value.split())
                group = CommGroup(CommGroupType(type), size)
                found[info.name] = VariableSettings(group, VariableRetrievalMode(mode))
            except ValueError:
                raise popart_exception(
                    f"The variable settings of {info.name!r} are damaged"
                ) from None
    return found
