"""`Options` and its groups. `mapping.py` says what each means to the compiler."""

# pyright: basic, reportMissingImports=false

import json
import operator
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, Self

import torch

from ..frontend.popart.counts import MAX_BATCHES
from ..target.chip import MAX_REPLICAS
from ..utils.files import as_path
from ..utils.text_files import read_text
from .enums import (
    CommGroupType,
    ConnectionType,
    MeanReductionStrategy,
    OutputMode,
    ReductionType,
    SyncPattern,
)
from .errors import ConfigFileError, as_poptorch_errors, logger, require
from .settings import Setting, Settings, from_data
from .strategies import PipelinedExecution, Strategy

_PATH = str | os.PathLike


def _count(name: str, most: int) -> Setting:
    return Setting(name, 1, check=(lambda n: 1 <= n <= most, f"a number from 1 to {most:,}"))


def _switch(name: str, default: bool = False) -> Setting:
    return Setting(name, default, omitted=True)


def _obsolete(self: Settings, *_: Any, **__: Any) -> Any:
    logger.warning("an obsolete option of %s has no effect", type(self).__name__)
    return self


class TensorLocationSettings(Settings):
    """Where the tensors of one kind lie."""

    useOnChipStorage = _switch("onChip", True)
    useReplicatedTensorSharding = _switch("replicatedTensorSharding")
    useIOTilesToLoad = _switch("loadWithIOTiles")
    useIOTilesToStore = _switch("storeWithIOTiles")
    minElementsForOffChip = Setting("leastElementsOffChip", None, int)
    minElementsForReplicatedTensorSharding = Setting("leastElementsSharded", None, int)


class TensorLocationOptions(Settings):
    setAccumulatorLocation = Setting("location_accumulator", None, TensorLocationSettings)
    setActivationLocation = Setting("location_activation", None, TensorLocationSettings)
    setOptimizerLocation = Setting("location_optimizer", None, TensorLocationSettings)
    setWeightLocation = Setting("location_weight", None, TensorLocationSettings)
    numIOTiles = Setting(
        "io_tiles", 0, check=(lambda n: n in range(32, 193, 2), "an even number from 32 to 192")
    )


class TrainingOptions(Settings):
    gradientAccumulation = _count("gradient_accumulation", MAX_BATCHES)
    accumulationAndReplicationReductionType = Setting(
        "accumulation_and_replication_reduction_type",
        ReductionType.Mean,
        check=(lambda kind: kind != ReductionType.NoReduction, "Sum or Mean"),
    )
    setMeanAccumulationAndReplicationReductionStrategy = Setting(
        "meanAccumulationAndReplicationReductionStrategy", MeanReductionStrategy.Post
    )
    setAutomaticLossScaling = _switch("automatic_loss_scaling")
    setConvolutionDithering = _switch("convolution_dithering")


class PrecisionOptions(Settings):
    enableFloatingPointExceptions = _switch("floating_point_exceptions")
    enableStochasticRounding = _switch("stochastic_rounding")
    halfFloatCasting = runningStatisticsAlwaysFloat = _obsolete

    def __init__(self) -> None:
        super().__init__(partials_type=torch.float32)

    def setPartialsType(self, dtype: torch.dtype) -> Self:
        if dtype not in (torch.float16, torch.float32):
            raise ValueError(f"partials are torch.float16 or torch.float32, not {dtype!r}")
        return self._set(partials_type=dtype)


class JitOptions(Settings):
    traceModel = _obsolete


class DistributedOptions(Settings):
    """Which of the processes of a job this one is."""

    def __init__(self) -> None:
        super().__init__()
        launcher = "PMI" if "PMI_SIZE" in os.environ else "OMPI_COMM_WORLD"
        self.setEnvVarNames(f"{launcher}_SIZE", f"{launcher}_RANK")

    def configureProcessId(self, process_id: int, num_processes: int) -> Self:
        require(0 <= process_id < num_processes, f"{num_processes} processes have no {process_id}")
        return self._set(processId=process_id, numProcesses=num_processes)

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> Self:
        own, count = os.environ.get(var_process_id, 0), os.environ.get(var_num_processes, 1)
        return self.configureProcessId(int(own), int(count))

    def disable(self) -> Self:
        return self.configureProcessId(0, 1)


class PopartOptions(Settings):
    """Fields of PopART's `SessionOptions`, by their dotted names."""

    def __init__(self) -> None:
        super().__init__(options={}, patterns={})

    def set(self, key: str, value: Any) -> Self:
        return self._set(options=self.options | {key: value})

    def setEngineOptions(self, engine_options: Mapping[str, str]) -> Self:
        return self.set("engineOptions", dict(engine_options))

    def setPatterns(self, patterns: Mapping[str, bool], level: int = 2) -> Self:
        require(isinstance(patterns, Mapping) and level in range(4), "expected a dict and 0 to 3")
        return self._set(patterns=dict(patterns))


class Options(Settings):
    """The options of a model. Wrapping one, or making a `DataLoader`, freezes them."""

    deviceIterations = _count("device_iterations", MAX_BATCHES)
    replicationFactor = _count("replication_factor", MAX_REPLICAS)
    broadcastBuffers = _switch("broadcast_buffers", True)
    updatableNamedBuffers = Setting("updatable_named_buffers", [], list | tuple)
    enableSyntheticData = _switch("synthetic_data")
    enableStableNorm = _switch("stable_norm")
    setExecutionStrategy = Setting("_execution_strategy", PipelinedExecution(), Strategy)
    setAvailableMemoryProportion = Setting(
        "available_memory_proportion",
        {},
        check=(
            lambda shares: all(re.fullmatch(r"IPU\d+", str(key)) for key in shares),
            'a dict such as {"IPU0": 0.6}',
        ),
    )
    enableExecutableCaching = Setting("cache_path", None, _PATH | None)
    autoRoundNumIPUs = _switch("auto_round_num_ipus")
    useIpuId = Setting("ipu_id", None, int)
    useIpuModel = _switch("use_model")
    syncPattern = Setting("sync_pattern", SyncPattern.Full)
    connectionType = Setting("connection_type", ConnectionType.Always)
    modelName = Setting("model_name", "")
    logCycleCount = _switch("log_cycle_count")
    logDir = Setting("log_dir", ".", _PATH)
    maxRepeatLogs = Setting("max_repeat_logs", 4, int | None)
    showCompilationProgressBar = _switch("show_compilation_progress_bar", True)
    relaxOptimizerAttributesChecks = _switch("relax_optimizer_checks")
    disableModuleNamescope = _switch("module_namescope_disabled")
    sourceLocationExcludes = Setting("source_location_excludes", [])

    def __init__(self) -> None:
        super().__init__(
            output_mode=OutputMode.Default,
            output_return_period=1,
            anchored_tensors={},
            input_group_size=1,
            input_group_type=CommGroupType.Consecutive,
            random_seed=None,
            ipu_version=None,
            profile_dir=None,
            Distributed=DistributedOptions(),
            Jit=JitOptions(),
            Precision=PrecisionOptions(),
            TensorLocations=TensorLocationOptions(),
            Training=TrainingOptions(),
            _Popart=PopartOptions(),
        )
        self.from_json(os.environ.get("POPTORCH_DEFAULT_OPTIONS") or "{}")

    def outputMode(self, output_mode: OutputMode, output_return_period: int | None = None) -> Self:
        period = _period(output_mode, output_return_period)
        return self._set(output_mode=output_mode, output_return_period=period)

    def defaultOutputMode(self) -> bool:
        return self.output_mode == OutputMode.Default

    def anchorTensor(
        self,
        short_name: str,
        long_name: str,
        output_mode: OutputMode | None = None,
        output_return_period: int = 1,
    ) -> Self:
        mode = OutputMode.Default if output_mode is None else output_mode
        anchor = [long_name, mode, _period(mode, output_return_period)]
        return self._set(anchored_tensors=self.anchored_tensors | {short_name: anchor})

    def randomSeed(self, random_seed: int) -> Self:
        """Seeds the program's random ops, and PyTorch's own generator at once."""
        require(isinstance(random_seed, int), f"a seed is an integer, not {random_seed!r:.60}")
        torch.manual_seed(self._set(random_seed=random_seed).random_seed)
        return self

    def inputReplicaGrouping(self, input_group_size: int, input_group_type: CommGroupType) -> Self:
        """Gives the replicas of each group of this size the same input."""
        if input_group_type == CommGroupType.All:
            raise ValueError("replicas that all share one input are a Consecutive group")
        if input_group_size < 1 or self.replication_factor % input_group_size:
            raise ValueError(
                f"{self.replication_factor} replicas do not make groups of {input_group_size}"
            )
        kind = CommGroupType(input_group_type)
        return self._set(input_group_size=input_group_size, input_group_type=kind)

    def useOfflineIpuTarget(self, ipu_version: int = 2) -> Self:
        require(ipu_version in (1, 2, 21), f"the IPU's version is 1, 2 or 21, not {ipu_version!r}")
        return self._set(ipu_version=ipu_version, connection_type=ConnectionType.Never)

    def enableProfiling(self, profile_dir: str | os.PathLike[str] | None = None) -> Self:
        """Has each compilation write its report's page under this folder."""
        return self._set(profile_dir=os.fspath(profile_dir or "."))

    def appendToLocationExcludes(self, *excludes: str) -> Self:
        return self.sourceLocationExcludes([*self.source_location_excludes, *excludes])

    def from_json(self, string: str) -> Self:
        """Calls the setters that a JSON object names, each with one argument or a list of them."""
        for setter, given in from_data(json.loads(string)).items():
            operator.attrgetter(setter)(self)(*(given if isinstance(given, list) else [given]))
        return self

    def loadFromFile(self, filepath: str | os.PathLike[str]) -> Self:
        """Runs each line of a file as Python, after "options.". So the file must be trusted."""
        names = {"options": self, "poptorch": sys.modules[__package__ or ""], "torch": torch}
        with as_poptorch_errors():
            lines = read_text(as_path(filepath)).split("\n")
        for number, line in enumerate(map(str.strip, lines), 1):
            try:
                if line and not line.startswith("#"):
                    exec(f"options.{line}", names)
            except (SyntaxError, NameError, AttributeError, TypeError) as error:
                raise ConfigFileError(f"{filepath}:{number}: {line!r:.80}: {error}") from error
        return self


def _period(mode: OutputMode, period: Any) -> int:
    require(isinstance(mode, OutputMode), f"expected an OutputMode, not {mode!r:.60}")
    if mode != OutputMode.EveryN:
        return 1
    require(isinstance(period, int) and period > 0, "EveryN needs a positive output_return_period")
    return period
