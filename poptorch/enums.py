"""PopTorch's enumerations."""

from enum import Enum, IntEnum

from ..frontend.popart.enums import SyncPattern as SyncPattern
from ..frontend.popart.enums import VariableRetrievalMode as VariableRetrievalMode

AutoStage = IntEnum("AutoStage", "SameAsIpu AutoIncrement", start=0)
CommGroupType = IntEnum("CommGroupType", "All Consecutive Orthogonal NoGrouping", start=0)
ConnectionType = IntEnum("ConnectionType", "Always OnDemand Never", start=0)
DataLoaderMode = IntEnum("DataLoaderMode", "Sync Async AsyncRebatched", start=0)
Liveness = IntEnum(
    "Liveness", "AlwaysLive OffChipAfterFwd OffChipAfterFwdNoOverlap OffChipAfterEachPhase", start=0
)
MatMulSerializationMode = Enum(
    "MatMulSerializationMode", "InputChannels ReducingDim OutputChannels Disabled"
)
MeanReductionStrategy = IntEnum("MeanReductionStrategy", "Running Post PostAndLoss", start=0)
MultiConvPlanType = IntEnum("MultiConvPlanType", "Parallel Serial", start=0)
OutputMode = IntEnum("OutputMode", "Final EveryN All Sum Default", start=0)
OverlapMode = Enum("OverlapMode", "NoOverlap OverlapAccumulationLoop OverlapDeviceIterationLoop")
ReductionType = IntEnum("ReductionType", "Sum Mean NoReduction", start=0)
SharingStrategy = IntEnum("SharingStrategy", "SharedMemory FileSystem Fork ForkServer", start=0)
