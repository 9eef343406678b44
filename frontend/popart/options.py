"""`SessionOptions`, from one table of its fields and of what a session does with each."""

import copy
import warnings
from enum import Enum
from typing import Any

from ...errors import CompileWarning
from ...target.chip import MAX_REPLICAS
from . import enums, settings
from .counts import MAX_BATCHES, checked_count
from .devices import DeviceInfo
from .enums import VirtualGraphMode
from .errors import popart_exception


class Treatment(Enum):
    """What a session does with a field that is not at its default."""

    HONOURED = "Honoured"
    IGNORED = "Ignored with a `CompileWarning`, as they change only memory, cycles or diagnostics"
    REFUSED = "Refused, as ignoring them would change results"


def _all(names: str, default: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), default)


FIELDS: dict[Treatment, dict[str, Any]] = {
    Treatment.HONOURED: {
        **_all("compileEngine constantWeights", True),
        **_all("accumulationFactor replicatedGraphCount", 1),
        **_all("convolutionOptions matmulOptions", {}),
        **_all(
            """enableFloatingPointChecks enableGradientAccumulation enablePipelining
            enableReplicatedGraphs enableStochasticRounding groupNormStridedChannelGrouping""",
            False,
        ),
        # What these ask for always holds, to rounding.
        **_all(
            """enableLoadAndOffloadRNGState enableStableNorm ensureFp32LossScaleTensor
            explicitRecomputation instrumentWithHardwareCycleCounter""",
            False,
        ),
        "meanAccumulationAndReplicationReductionStrategy": enums.MeanReductionStrategy.Running,
        "accumulationAndReplicationReductionType": enums.ReductionType.Sum,
        "automaticLossScalingSettings": settings.AutomaticLossScalingSettings(),
        "autoRecomputation": enums.RecomputationType.NoRecompute,
        "numIOTiles": 0,
        "optimizerStateTensorLocationSettings": settings.TensorLocationSettings(),
        "partialsTypeMatMuls": "",
        "replicatedCollectivesSettings": settings.ReplicatedCollectivesSettings(),  # always merged
        "syntheticDataMode": enums.SyntheticDataMode.Off,
        "virtualGraphMode": VirtualGraphMode.Off,
    },
    Treatment.IGNORED: {
        **_all(
            """aliasZeroCopy createImplicitPipeliningFwdOnlyProgram decomposeGradSum
            disableGradAccumulationTensorStreams disableOptimizerStateTensorStreams
            enableEfficientOverlapIOTopoCons enableEngineCaching enableExplicitMainLoops
            enableInplaceAmbiguityChecking enableNonStableSoftmax exportPoplarComputationGraph
            exportPoplarVertexGraph groupHostSync opxAliasChecking opxModifyChecking
            rearrangeStreamsOnHost scheduleNonWeightUpdateGradientConsumersEarly
            stashAllTensorsInferencePipeline useHostCopyOps useLoopCandidateCreator""",
            False,
        ),
        **_all(
            """delayVarUpdates dotOpNames enableConstantFoldingOfMultipleConsumers
            enableFullyConnectedPass enableMergeExchange enableOutlining
            enableOutliningCopyCostPruning enablePrefetchDatastreams enableSupportedDataTypeCasting
            enableVariablesCaching rearrangeAnchorsOnHost separateCallOpPdfs strictOpVersions
            throwIfLog2ScaleTensorNotInRange""",
            True,
        ),
        **_all(
            """bufferingDepthMap engineOptions gclOptions lstmOptions reportOptions
            tensorLocationSettingsOverride""",
            {},
        ),
        **_all(
            """customCodeletCompileFlags logDir serializedPoprithmsAnnealGraphsDir
            serializedPoprithmsShiftGraphsDir""",
            "",
        ),
        **_all("customCodelets updatableNamedBuffers virtualGraphSplitRatios", []),
        **_all("swapLimitScheduler timeLimitScheduler", 10**9),
        **_all(
            """accumulatorTensorLocationSettings activationTensorLocationSettings
            weightTensorLocationSettings""",
            settings.TensorLocationSettings(),
        ),
        "accumulateOuterFragmentSettings": settings.AccumulateOuterFragmentSettings(),
        "autodiffSettings": settings.AutodiffSettings(),
        "batchSerializationSettings": settings.BatchSerializationSettings(),
        "cachePath": "session_cache",
        "defaultBufferingDepth": 1,
        "dotChecks": set[str](),
        "executionPhaseSettings": settings.ExecutionPhaseSettings(),
        "experimentalSettings": settings.ExperimentalSettings(),
        "finalDotOp": 10_000,
        "firstDotOp": 0,
        "hardwareInstrumentations": {enums.Instrumentation.Outer},
        "kahnTieBreaker": "greedy",
        "mergeVarUpdate": enums.MergeVarUpdateType.Off,
        "mergeVarUpdateMemThreshold": 1_000_000,
        "outlineSequenceBreakCost": 10_000.0,
        "outlineThreshold": 1.0,
        "subgraphCopyingStrategy": enums.SubgraphCopyingStrategy.OnEnterAndExit,
        "transitiveClosureOptimizationThreshold": 100_000,
    },
    Treatment.REFUSED: {
        "enableDistributedReplicatedGraphs": False,
        "globalReplicaOffset": 0,
        "globalReplicationFactor": 1,
    },
}
"""The default of each field."""
_OLD_NAMES = {
    "defaultPrefetchBufferingDepth": "defaultBufferingDepth",
    "prefetchBufferingDepthMap": "bufferingDepthMap",
}


class SessionOptions:
    """The options of a session, as attributes. Setting an unknown one is an error."""

    def __init__(self) -> None:
        for defaults in FIELDS.values():
            vars(self).update({name: copy.deepcopy(value) for name, value in defaults.items()})

    def __getattr__(self, name: str) -> Any:
        if name in _OLD_NAMES:
            return getattr(self, _OLD_NAMES[name])
        raise AttributeError(f"SessionOptions has no field {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        vars(self)[_OLD_NAMES.get(name, name)] = value

    def enableExplicitIR(self, enable: bool, /) -> None:
        self.explicitRecomputation = self.enableExplicitMainLoops = self.useHostCopyOps = enable

    def getGlobalReplicationFactor(self) -> int:
        return self.replicatedGraphCount if self.enableReplicatedGraphs else 1

    def getAccumulationFactor(self) -> int:
        return self.accumulationFactor if self.enableGradientAccumulation else 1


def warn_ignored(what: str) -> None:
    """Warns that the setting `what` is ignored, which can change memory and cycles only."""
    warnings.warn(
        f"ipuc does not honour {what}; memory and cycles may differ from PopART's",
        CompileWarning,
        stacklevel=4,
    )


def check_supported(options: SessionOptions) -> None:
    """Raises an error for an unsupported option that changes results, and warns of the others."""
    for name, default in FIELDS[Treatment.REFUSED].items():
        if (value := getattr(options, name)) != default:
            raise popart_exception(
                f"ipuc does not support SessionOptions.{name} = {value}, which changes results"
            )
    for name, default in FIELDS[Treatment.IGNORED].items():
        if getattr(options, name) not in (default, None):
            warn_ignored(f"SessionOptions.{name}")
    if (scaling := options.automaticLossScalingSettings).enabled:
        checked_count("updatePeriod", scaling.updatePeriod, MAX_BATCHES)
    for name in ("convolutionOptions", "matmulOptions"):
        for key in getattr(options, name).keys() - {"partialsType"}:
            warn_ignored(f"SessionOptions.{name}[{key!r}]")


def replication_factor(options: SessionOptions, device: DeviceInfo) -> int:
    """Returns the number of replicas, after checking that the device's IPUs divide among them."""
    count = options.getGlobalReplicationFactor()
    replicas = checked_count("replicatedGraphCount", count, MAX_REPLICAS)
    if device.numIpus % replicas:
        raise popart_exception(
            f"{replicas} replicas need a device whose numIPUs is a multiple of {replicas}, "
            f"not {device.numIpus}"
        )
    return replicas


def ipus_per_replica(options: SessionOptions, device: DeviceInfo) -> int:
    if (mode := options.virtualGraphMode) not in list(VirtualGraphMode):
        raise popart_exception(f"virtualGraphMode must be a VirtualGraphMode, not {mode}")
    if mode in (VirtualGraphMode.Off, VirtualGraphMode.ExecutionPhases):
        return 1
    return device.numIpus // replication_factor(options, device)


def accumulation_factor(options: SessionOptions, training: bool) -> int:
    """Returns the number of micro-batches whose gradients make one weight update."""
    factor = checked_count("accumulationFactor", options.accumulationFactor, MAX_BATCHES)
    if factor > 1 and not options.enableGradientAccumulation:
        raise popart_exception(
            f"enableGradientAccumulation is false, but accumulationFactor is {factor}"
        )
    if options.enableGradientAccumulation and not training:
        raise popart_exception("Gradient Accumulation only available when training.")
    return factor


def node_attributes(options: SessionOptions) -> dict[str, dict[str, Any]]:
    """Returns, by op type, the default attributes that the options give to nodes."""
    matmuls = options.partialsTypeMatMuls or options.matmulOptions.get("partialsType")
    convolutions = options.convolutionOptions.get("partialsType")
    attributes: dict[str, dict[str, Any]] = {}
    for partials, op_types in (matmuls, ("MatMul", "Gemm")), (convolutions, ("Conv",)):
        if partials and partials.lower() not in ("half", "float"):
            raise popart_exception(f"Bad partials type {partials!r}; expected 'half' or 'float'")
        if partials:
            attributes |= {op_type: {"__partials_type": partials.upper()} for op_type in op_types}
    if options.groupNormStridedChannelGrouping:
        attributes["GroupNormalization"] = {"strided": 1}
    return attributes
