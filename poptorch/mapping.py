"""PopTorch's options, as those of `ipuc.compile`. Many take the way through PopART's."""

# pyright: basic, reportMissingImports=false

import os
from collections.abc import Collection
from enum import Enum
from operator import attrgetter
from typing import Any

import torch

from ..frontend.popart import enums as popart
from ..frontend.popart import modes
from ..frontend.popart.options import SessionOptions, check_supported
from ..frontend.popart.settings import TensorLocationSettings
from ..frontend.popart.types import TensorLocation
from .enums import ReductionType
from .errors import Error, warn_left_out
from .options import Options
from .strategies import PhasedExecution

_TARGETS = {"1": "mk1", "2": "mk2", "21": "c600"}
_SMALL_MODEL_TILES = 4
_SET_BY_OPTIONS = {
    "accumulationFactor": "Training.gradientAccumulation",
    "enableGradientAccumulation": "Training.gradientAccumulation",
    "replicatedGraphCount": "replicationFactor",
    "enableReplicatedGraphs": "replicationFactor",
    "enablePipelining": "setExecutionStrategy",
    "virtualGraphMode": "setExecutionStrategy",
    "groupNormStridedChannelGrouping": "a permutation of the channels",
}
"""The fields of PopART's that `_Popart.set` cannot change, each with what to use in its place."""


def total_replicas(options: Options) -> int:
    return options.replication_factor * options.Distributed.numProcesses


def seed_of(options: Options) -> int:
    return (torch.initial_seed() if options.random_seed is None else options.random_seed) % 2**64


def _location(given: Any) -> TensorLocationSettings:
    if given is None:
        return TensorLocationSettings()
    storage = popart.TensorStorage.OnChip if given.onChip else popart.TensorStorage.OffChip
    sharding = popart.ReplicatedTensorSharding(given.replicatedTensorSharding)
    location = TensorLocation(
        storage,
        popart.TileSet(given.loadWithIOTiles),
        popart.TileSet(given.storeWithIOTiles),
        sharding,
    )
    limits = {
        "minElementsForOffChip": given.leastElementsOffChip,
        "minElementsForReplicatedTensorSharding": given.leastElementsSharded,
    }
    return TensorLocationSettings(location, **{k: x for k, x in limits.items() if x is not None})


def session_options(options: Options) -> SessionOptions:
    """Returns the options that PopTorch would give to PopART."""
    session, training, precision = SessionOptions(), options.Training, options.Precision
    partials = "half" if precision.partials_type == torch.float16 else "float"
    sums = training.accumulation_and_replication_reduction_type == ReductionType.Sum
    derived = {
        "accumulationFactor": training.gradient_accumulation,
        "enableGradientAccumulation": training.gradient_accumulation > 1,
        "replicatedGraphCount": total_replicas(options),
        "enableReplicatedGraphs": total_replicas(options) > 1,
        "accumulationAndReplicationReductionType": popart.ReductionType["Sum" if sums else "Mean"],
        "automaticLossScalingSettings.enabled": training.automatic_loss_scaling,
        "enableStochasticRounding": precision.stochastic_rounding,
        "enableFloatingPointChecks": precision.floating_point_exceptions,
        "partialsTypeMatMuls": partials,
        "convolutionOptions": {"partialsType": partials},
        "numIOTiles": options.TensorLocations.io_tiles,
        "syntheticDataMode": popart.SyntheticDataMode[
            "RandomNormal" if options.synthetic_data else "Off"
        ],
    }
    for kind in "accumulator", "activation", "optimizer", "weight":
        field = f"{'optimizerState' if kind == 'optimizer' else kind}TensorLocationSettings"
        derived[field] = _location(getattr(options.TensorLocations, f"location_{kind}"))
    for key, value in derived.items():
        _set(session, key, value)
    for key, value in options._Popart.options.items():
        if key in _SET_BY_OPTIONS and value != getattr(session, key):
            raise Error(f"_Popart.set cannot change {key}: use {_SET_BY_OPTIONS[key]}")
        if key != "saveInitializersToFile":
            _set(session, key, value)
    return session


def _set(session: SessionOptions, key: str, value: Any) -> None:
    try:
        old = attrgetter(key)(session)
    except AttributeError:
        raise Error(f"PopART has no option {key!r}") from None
    group, _, name = key.rpartition(".")
    if isinstance(old, Enum):
        value = type(old)(value)
    elif isinstance(old, dict):
        value = old | dict(value)
    setattr(attrgetter(group)(session) if group else session, name, value)


def _machine(options: Options) -> dict[str, Any]:
    def is_set(variable: str) -> bool:
        return os.environ.get(variable, "0") not in ("", "0")

    version = options.ipu_version or os.environ.get("POPTORCH_IPU_MODEL_VERSION") or "ipu2"
    if (target := _TARGETS.get(str(version).removeprefix("ipu"))) is None:
        raise Error(f"POPTORCH_IPU_MODEL_VERSION is ipu1, ipu2 or ipu21, not {version!r}")
    is_small = is_set("POPTORCH_SMALL_IPU_MODEL") and not is_set("POPTORCH_IPU_MODEL")
    is_small &= options.ipu_version is None
    return {"target": target, "tiles": _SMALL_MODEL_TILES if is_small else None}


def _partials(session: SessionOptions) -> str:
    chosen = {
        session.partialsTypeMatMuls.lower(),
        session.convolutionOptions["partialsType"].lower(),
    }
    if len(chosen) > 1:
        warn_left_out("half partials for products alone, or for convolutions alone")
    return "float16" if chosen == {"half"} else "float32"


def compile_options(
    options: Options, session: SessionOptions, inputs: Collection[str], trains: bool
) -> dict[str, Any]:
    """Returns the options that do not depend on `forward`, and warns of those left out."""
    weights = session.weightTensorLocationSettings
    is_phased = isinstance(options._execution_strategy, PhasedExecution)
    is_remote = is_phased or weights.location.storage == popart.TensorStorage.OffChip
    if is_remote and not trains:
        session.weightTensorLocationSettings = TensorLocationSettings()
    check_supported(session)
    shares = set(options.available_memory_proportion.values())
    for is_left_out, what in (
        (is_phased and trains, "phases in training, whose weights stay on the chip"),
        (len(shares) > 1, "a memory proportion for each IPU: all have the least"),
        (options._Popart.patterns, "_Popart.setPatterns"),
        (options.Training.convolution_dithering, "setConvolutionDithering"),
    ):
        if is_left_out:
            warn_left_out(what)
    found = _machine(options) | modes.rounding_and_scaling(session, trains)
    found |= modes.optimizer_location(session, trains) | modes.synthetic_inputs(session, inputs)
    if trains:
        found["accumulation_reduction"] = (
            session.accumulationAndReplicationReductionType.name.lower()
        )
    return found | {
        "replicas": total_replicas(options),
        "partials": _partials(session),
        "memory_share": min(shares, default=None),
        "seed": seed_of(options),
        "remote_weights": is_remote and not trains,
        "constant_weights": is_remote and not trains,
    }
