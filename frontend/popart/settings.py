"""The groups of settings that `SessionOptions` holds. Assigning an unknown field is an error."""

from dataclasses import dataclass, field

from . import enums
from .types import TensorLocation


@dataclass(slots=True)
class TensorLocationSettings:
    """Where the tensors of one kind lie. `location` may be given as a `TensorStorage`."""

    location: TensorLocation = field(default_factory=TensorLocation)
    minElementsForOffChip: int = 2
    minElementsForReplicatedTensorSharding: int = 8192

    def __post_init__(self) -> None:
        if isinstance(self.location, enums.TensorStorage):
            self.location = TensorLocation(self.location)


@dataclass(slots=True)
class ExecutionPhaseSettings:
    phases: int = 0
    stages: int = 2
    weightIOSchedule: enums.ExecutionPhaseIOSchedule = enums.ExecutionPhaseIOSchedule.Preload
    activationIOSchedule: enums.ExecutionPhaseIOSchedule = enums.ExecutionPhaseIOSchedule.Preload
    optimizerStateIOSchedule: enums.ExecutionPhaseIOSchedule = (
        enums.ExecutionPhaseIOSchedule.OnDemand
    )
    accumulatorIOSchedule: enums.ExecutionPhaseIOSchedule = enums.ExecutionPhaseIOSchedule.Preload
    schedule: enums.ExecutionPhaseSchedule = enums.ExecutionPhaseSchedule.Interleaving


@dataclass(slots=True)
class BatchSerializationSettings:
    factor: int = 0
    concatOnVirtualGraphChange: bool = True
    concatOnExecutionPhaseChange: bool = True
    concatOnPipelineStageChange: bool = True
    transformContext: enums.BatchSerializationTransformContext = (
        enums.BatchSerializationTransformContext.Fwd
    )
    method: enums.BatchSerializationMethod = enums.BatchSerializationMethod.UnrollDynamic
    batchSchedule: enums.BatchSerializationBatchSchedule = (
        enums.BatchSerializationBatchSchedule.Isomorphic
    )


@dataclass(slots=True)
class AccumulateOuterFragmentSettings:
    schedule: enums.AccumulateOuterFragmentSchedule = enums.AccumulateOuterFragmentSchedule.Serial
    excludedVirtualGraphs: list[int] = field(default_factory=list[int])


@dataclass(slots=True)
class AutomaticLossScalingSettings:
    """`enabled` turns on ipuc's dynamic loss scaling, which tracks the weights' gradients."""

    enabled: bool = False
    toTrackTensors: list[str] | None = None
    binEdgeLocation: float = 0.125
    thresholdUpperCountProportion: float = 1e-7
    updatePeriod: int = 1
    gradientTensorTrackingMethod: enums.GradientTensorTrackingMethod = (
        enums.GradientTensorTrackingMethod.AllNonViewChangingGradientTensors
    )


@dataclass(slots=True)
class AutodiffSettings:
    stitchStrategy: enums.AutodiffStitchStrategy = (
        enums.AutodiffStitchStrategy.RecomputeAllNonInputs
    )


@dataclass(slots=True)
class ReplicatedCollectivesSettings:
    prepareScheduleForMergingCollectives: bool = False
    mergeAllReduceCollectives: bool = False
    mergeReduceScatterCollectives: bool = False
    mergeAllGatherCollectives: bool = False


@dataclass(slots=True)
class ExperimentalSettings:
    customTransformApplierSettings: dict[str, list[str]] = field(
        default_factory=dict[str, list[str]]
    )
    createHostTransferableTensorWithOffset: bool = False
