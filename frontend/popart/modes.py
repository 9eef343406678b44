"""PopART's modes of execution, as options of `ipuc.compile`. Each takes its hints off the nodes."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto

from ...dialects.types import Spec
from ...onnx_io.popart_attributes import ipu_number
from ...target.dtypes import Array, kind
from .builder_attributes import PHASE, RECOMPUTE, STAGE
from .enums import (
    RecomputationType,
    RecomputeType,
    ReplicatedTensorSharding,
    SyntheticDataMode,
    TensorStorage,
    VirtualGraphMode,
)
from .errors import popart_exception
from .options import SessionOptions, warn_ignored
from .session_model import take_all
from .settings import TensorLocationSettings

_LEAST_SCALING_PERIOD = 200
"""The fewest steps between two doublings of the loss scaling. One that overflows costs a step."""
_VIEWS = ("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze")


def pipelining(
    graph: GraphProto, options: SessionOptions, ipus: int, batches: int, trains: bool
) -> dict[str, Any]:
    """Returns the options for `enablePipelining`, after the checks that PopART makes."""
    marked = {node.output[0]: stage for node, stage in take_all(graph, STAGE) if node.output}
    if not options.enablePipelining:
        if options.numIOTiles:
            warn_ignored("SessionOptions.numIOTiles without enablePipelining")
        return {}
    if options.virtualGraphMode == VirtualGraphMode.Off:
        raise popart_exception(
            "Pipelining requires the 'virtualGraphMode' session option to not be "
            "VirtualGraphMode::Off."
        )
    if ipus < 2:
        raise popart_exception("Pipelining requires more than 1 IPU for each replica")
    count = ipus
    if marked or options.virtualGraphMode == VirtualGraphMode.Manual:
        count = _count_stages(graph, marked)
    stages, accumulates = 2 * count - 1 if trains else count, options.enableGradientAccumulation
    depth = options.accumulationFactor if accumulates else batches
    if depth < stages:
        what = "gradient accumulation factor" if accumulates else "batchesPerStep"
        raise popart_exception(
            f"For pipelining, depth ({what}) must equal at least the number of pipeline stages "
            f"({stages}), not {depth}"
        )
    if trains and not accumulates:
        raise popart_exception(
            "ipuc pipelines training only with enableGradientAccumulation. Without it, PopART "
            "updates weights while micro-batches are in flight, which changes results"
        )
    return {"micro_batches": depth, "accumulation": None, "io_tiles": options.numIOTiles}


def _count_stages(graph: GraphProto, marked: dict[str, int]) -> int:
    """Returns the number of forward stages, and raises if one reads from a later one."""
    stage_of: dict[str, int] = {}
    for node in (node for node in graph.node if node.output and node.op_type != "Constant"):
        stage = marked.get(node.output[0]) if marked else ipu_number(node)
        latest = max(node.input, key=lambda id: stage_of.get(id, 0), default="")
        if stage is not None and stage < stage_of.get(latest, 0):
            raise popart_exception(
                f"Tensor {latest} is consumed in an earlier pipeline stage than it is produced: "
                f"{node.op_type} is in stage {stage}, and its producer in {stage_of[latest]}"
            )
        stage_of |= dict.fromkeys(node.output, stage_of.get(latest, 0) if stage is None else stage)
    return max(stage_of.values(), default=0) + 1


def recomputation(graph: GraphProto, options: SessionOptions, trains: bool) -> dict[str, Any]:
    """Returns the options for `autoRecomputation`, and for the nodes that a script has marked."""
    marked = take_all(graph, RECOMPUTE)
    is_asked = options.autoRecomputation != RecomputationType.NoRecompute
    if not trains or not (is_asked or any(how == RecomputeType.Recompute for _, how in marked)):
        return {}
    producers = {id: node for node in graph.node for id in node.output}
    checkpoints: list[str] = []
    for node in (node for node, how in marked if how == RecomputeType.Checkpoint):
        while node.op_type in _VIEWS and node.input[0] in producers:
            node = producers[node.input[0]]
        if node.op_type not in (*_VIEWS, "Constant") and producers.get(node.output[0]) == node:
            node.name = node.name or node.output[0]
            checkpoints.append(node.name)
    return {"recompute": True, "checkpoints": checkpoints}


def execution_phases(
    graph: GraphProto, options: SessionOptions, has_constant_weights: bool
) -> dict[str, Any]:
    """Returns the options for `VirtualGraphMode.ExecutionPhases`: weights come when needed."""
    take_all(graph, PHASE)
    if options.virtualGraphMode != VirtualGraphMode.ExecutionPhases:
        return {}
    if not has_constant_weights:
        warn_ignored("execution phases for weights that can change, which stay on the chip")
    return {"remote_weights": has_constant_weights}


def optimizer_location(options: SessionOptions, trains: bool) -> dict[str, Any]:
    """Returns the options for `optimizerStateTensorLocationSettings`."""
    given, plain = options.optimizerStateTensorLocationSettings, TensorLocationSettings()
    if not trains or given is None:
        return {}
    storage, sharding = given.location.storage, given.location.replicatedTensorSharding
    honoured = replace(plain.location, storage=storage, replicatedTensorSharding=sharding)
    if given != replace(plain, location=honoured):
        warn_ignored("the thresholds, tile sets and domain of optimizerStateTensorLocationSettings")
    is_sharded = (
        sharding == ReplicatedTensorSharding.On and options.getGlobalReplicationFactor() > 1
    )
    return {"remote_optimizer": storage == TensorStorage.OffChip, "shard_optimizer": is_sharded}


def rounding_and_scaling(options: SessionOptions, trains: bool) -> dict[str, Any]:
    """Returns the options for stochastic rounding and for automatic loss scaling."""
    found: dict[str, Any] = {"stochastic_rounding": bool(options.enableStochasticRounding)}
    if (scaling := options.automaticLossScalingSettings).enabled:
        if not trains:
            raise popart_exception("Automatic loss scaling is only available when training.")
        found["dynamic_loss_scaling"] = max(scaling.updatePeriod, _LEAST_SCALING_PERIOD)
    return found


def synthetic_inputs(options: SessionOptions, inputs: Collection[str]) -> dict[str, Any]:
    """Returns the option that keeps the inputs on the chip, under a `syntheticDataMode`."""
    is_off = options.syntheticDataMode == SyntheticDataMode.Off
    return {} if is_off else {"state": dict.fromkeys(inputs)}


def synthetic_data(mode: SyntheticDataMode, spec: Spec, random: np.random.Generator) -> Array:
    """Returns an input's data. Random integers are 0 or 1, which suit as labels."""
    if mode == SyntheticDataMode.Zeros:
        return np.zeros(*spec)
    if kind(spec.dtype) != "f":
        return np.asarray(random.integers(0, 2, spec.shape)).astype(spec.dtype)
    if mode == SyntheticDataMode.RandomNormal:
        return np.asarray(random.standard_normal(spec.shape)).astype(spec.dtype)
    return np.asarray(random.uniform(-1, 1, spec.shape)).astype(spec.dtype)
