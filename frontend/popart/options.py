"""`SessionOptions`, with tables of the fields that are honoured, unsupported and ignored."""

import copy
import warnings
from typing import Any

from ...errors import CompileWarning
from .devices import DeviceInfo
from .enums import (
    RecomputationType,
    ReductionType,
    SubgraphCopyingStrategy,
    SyntheticDataMode,
    VirtualGraphMode,
)
from .errors import popart_exception

_HONOURED: dict[str, Any] = {
    "accumulationAndReplicationReductionType": ReductionType.Sum,
    "accumulationFactor": 1,
    "compileEngine": True,
    "constantWeights": True,
    "convolutionOptions": {},
    "enableGradientAccumulation": False,
    "enableReplicatedGraphs": False,
    "matmulOptions": {},
    # Both values are honoured: the mean is always subtracted before a variance is taken.
    "enableStableNorm": False,
    "partialsTypeMatMuls": "",
    "replicatedGraphCount": 1,
    "virtualGraphMode": VirtualGraphMode.Off,
}
_CHANGES_RESULTS: dict[str, Any] = {
    "enableDistributedReplicatedGraphs": False,
    "enableFloatingPointChecks": False,
    "enablePipelining": False,
    "enableStochasticRounding": False,
    "globalReplicaOffset": 0,
    "globalReplicationFactor": 1,
    "groupNormStridedChannelGrouping": False,
    "syntheticDataMode": SyntheticDataMode.Off,
}
_CHANGES_COSTS: dict[str, Any] = {
    "accumulatorTensorLocationSettings": None,
    "activationTensorLocationSettings": None,
    "aliasZeroCopy": False,
    "autoRecomputation": RecomputationType.NoRecompute,
    "cachePath": "session_cache",
    "decomposeGradSum": False,
    "enableEngineCaching": False,
    "enableExplicitMainLoops": False,
    "enableNonStableSoftmax": False,
    "enableOutlining": True,
    "enableOutliningCopyCostPruning": True,
    "enablePrefetchDatastreams": True,
    "enableSupportedDataTypeCasting": True,
    "engineOptions": {},
    "explicitRecomputation": False,
    "gclOptions": {},
    "logDir": "",
    "lstmOptions": {},
    "numIOTiles": 0,
    "optimizerStateTensorLocationSettings": None,
    "opxAliasChecking": False,
    "opxModifyChecking": False,
    "outlineThreshold": 1.0,
    "rearrangeAnchorsOnHost": True,
    "reportOptions": {},
    "subgraphCopyingStrategy": SubgraphCopyingStrategy.OnEnterAndExit,
    "tensorLocationSettingsOverride": {},
    "useHostCopyOps": False,
    "weightTensorLocationSettings": None,
}
_DEFAULTS = _HONOURED | _CHANGES_RESULTS | _CHANGES_COSTS


class SessionOptions:
    """The options of a session, as attributes. Setting an unknown one is an error."""

    def __init__(self) -> None:
        vars(self).update(copy.deepcopy(_DEFAULTS))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"SessionOptions has no field {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        vars(self)[name] = value

    def enableExplicitIR(self, enable: bool, /) -> None:
        self.explicitRecomputation = self.enableExplicitMainLoops = self.useHostCopyOps = enable


def warn_ignored(what: str) -> None:
    """Warns that the setting `what` is ignored, which can change memory and cycles only."""
    warnings.warn(
        f"ipuc does not honour {what}; memory and cycles may differ from PopART's",
        CompileWarning,
        stacklevel=4,
    )


def check_supported(options: SessionOptions) -> None:
    """Raises an error for an unsupported option that changes results, and warns of the others."""
    for name, default in _CHANGES_RESULTS.items():
        if (value := getattr(options, name)) != default:
            raise popart_exception(
                f"ipuc does not support SessionOptions.{name} = {value}, which changes results"
            )
    for name, default in _CHANGES_COSTS.items():
        if getattr(options, name) != default:
            warn_ignored(f"SessionOptions.{name}")
    for name in ("convolutionOptions", "matmulOptions"):
        for key in getattr(options, name).keys() - {"partialsType"}:
            warn_ignored(f"SessionOptions.{name}[{key!r}]")


def replication_factor(options: SessionOptions, device: DeviceInfo) -> int:
    """Returns the number of replicas, after checking that the device's IPUs divide among them."""
    replicas = options.replicatedGraphCount if options.enableReplicatedGraphs else 1
    if replicas < 1:
        raise popart_exception(f"replicatedGraphCount must be at least 1, not {replicas}")
    if device.numIpus % replicas:
        raise popart_exception(
            f"{replicas} replicas need a device whose numIPUs is a multiple of {replicas}, "
            f"not {device.numIpus}"
        )
    return replicas


def ipus_per_replica(options: SessionOptions, device: DeviceInfo) -> int:
    mode = options.virtualGraphMode
    if mode not in (VirtualGraphMode.Off, VirtualGraphMode.Manual, VirtualGraphMode.Auto):
        raise popart_exception(f"virtualGraphMode must be Off, Manual or Auto, not {mode}")
    if mode == VirtualGraphMode.Off:
        return 1
    return device.numIpus // replication_factor(options, device)


def accumulation_factor(options: SessionOptions, training: bool) -> int:
    """Returns the number of micro-batches whose gradients make one weight update."""
    factor = options.accumulationFactor
    if factor < 1:
        raise popart_exception(f"accumulationFactor must be at least 1, not {factor}")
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
    return attributes
