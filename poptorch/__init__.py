"""PopTorch's API over `ipuc.compile`: `from ipuc import poptorch` runs a PopTorch program."""

# pyright: basic, reportMissingImports=false

import torch

from . import enums, optim, options
from .arguments import ICustomArgParser, registerCustomArgParser
from .beam_search import ctc_beam_search_decoder
from .blocks import BeginBlock, Block, BlockFunction, module_repr, removeBlocks
from .building import AFTER_TRACING, BEFORE_TRACING
from .data import AsynchronousDataAccessor, DataLoader
from .enums import (
    AutoStage,
    CommGroupType,
    ConnectionType,
    DataLoaderMode,
    Liveness,
    MatMulSerializationMode,
    MeanReductionStrategy,
    MultiConvPlanType,
    OutputMode,
    OverlapMode,
    ReductionType,
    SharingStrategy,
    SyncPattern,
    VariableRetrievalMode,
)
from .errors import ConfigFileError, Error, RecoverableError, UnrecoverableError, setLogLevel
from .executor import PoplarExecutor, inferenceModel, load, trainingModel
from .ops import (
    CPU,
    MultiConv,
    NameScope,
    cond,
    custom_op,
    dynamic_slice,
    dynamic_update,
    for_loop,
    identity_loss,
    ipu_print_tensor,
    nop,
    recomputationCheckpoint,
    serializedMatMul,
    set_available_memory,
    set_overlap_for_input,
    set_overlap_for_output,
)
from .options import Options, TensorLocationSettings
from .strategies import (
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
)
from .tracing import isRunningOnIpu
from .weights import replicaGrouping

__version__ = "3.4.0"
"""The release of PopTorch whose API this is."""

registerPreCompileHook, registerPostCompileHook = BEFORE_TRACING.register, AFTER_TRACING.register
torch.nn.Parameter.replicaGrouping = replicaGrouping  # type: ignore[attr-defined]


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    return False


def ipuHardwareVersion() -> int:
    raise AssertionError("there is no IPU: ipuc simulates one")


__all__ = [
    "CPU",
    "AsynchronousDataAccessor",
    "AutoStage",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "CommGroupType",
    "ConfigFileError",
    "ConnectionType",
    "DataLoader",
    "DataLoaderMode",
    "Error",
    "ICustomArgParser",
    "Liveness",
    "MatMulSerializationMode",
    "MeanReductionStrategy",
    "MultiConv",
    "MultiConvPlanType",
    "NameScope",
    "Options",
    "OutputMode",
    "OverlapMode",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "PoplarExecutor",
    "RecoverableError",
    "ReductionType",
    "SerialPhasedExecution",
    "ShardedExecution",
    "SharingStrategy",
    "Stage",
    "SyncPattern",
    "TensorLocationSettings",
    "UnrecoverableError",
    "VariableRetrievalMode",
    "cond",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "enums",
    "for_loop",
    "identity_loss",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "ipuHardwareVersion",
    "ipu_print_tensor",
    "isRunningOnIpu",
    "load",
    "module_repr",
    "nop",
    "optim",
    "options",
    "recomputationCheckpoint",
    "registerCustomArgParser",
    "registerPostCompileHook",
    "registerPreCompileHook",
    "removeBlocks",
    "serializedMatMul",
    "setLogLevel",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
    "trainingModel",
]
