"""How a call's batch is cut into micro-batches, and how their results are joined."""

# pyright: basic, reportMissingImports=false

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ..dialects.replicas import groups_of
from ..evaluator.pytorch import to_array, to_tensor
from ..target.dtypes import Array, widen
from .enums import CommGroupType, OutputMode
from .errors import Error, require
from .options import Options

NARROWED = {torch.int64: torch.int32, torch.float64: torch.float32, torch.bfloat16: torch.float32}
"""The type in which PopTorch holds each that the IPU lacks."""


def replica_groups(replicas: int, kind: CommGroupType, size: int) -> list[range]:
    return groups_of(replicas, CommGroupType(kind).name.lower(), size)


def input_groups(options: Options) -> list[range]:
    """Returns the replicas that take each slice of a micro-batch."""
    replicas, size = options.replication_factor, options.input_group_size
    if replicas % size:
        raise ValueError(f"{replicas} replicas do not make groups of {size}")
    return replica_groups(replicas, options.input_group_type, size)


def batches_per_replica(options: Options) -> int:
    return options.device_iterations * options.Training.gradient_accumulation


def batches_per_call(options: Options) -> int:
    return batches_per_replica(options) * len(input_groups(options))


def micro_batch_shape(name: str, tensor: torch.Tensor, options: Options) -> tuple[int, ...]:
    count, length = batches_per_call(options), tensor.shape[0] if tensor.ndim else 1
    require(
        length % count == 0,
        f"the first axis of {name!r} has the length {length}, which is no multiple of {count}: "
        "the device iterations, times the gradient accumulation, times the groups of replicas",
    )
    return (length // count, *tensor.shape[1:])[: tensor.ndim]


class Batches:
    """Converts between a call's tensors and the inputs and outputs of a program's runs."""

    def __init__(self, options: Options, has_replica_axis: bool, pipelined: int | None) -> None:
        """Each run takes one micro-batch for each replica, or so many if they are `pipelined`."""
        self._count, self._replicas = batches_per_replica(options), options.replication_factor
        self._groups, self._per_run = input_groups(options), pipelined or 1
        slices = {replica: n for n, group in enumerate(self._groups) for replica in group}
        self._slices = [slices[replica] for replica in range(self._replicas)]
        self._axes = (slice(None) if has_replica_axis else 0, slice(None) if pipelined else 0, ...)
        self.runs = self._count // self._per_run

    def split(self, tensors: Mapping[str, torch.Tensor]) -> list[dict[str, Array]]:
        """Returns the inputs of each run."""
        runs = [dict[str, Array]() for _ in range(self.runs)]
        for name, tensor in tensors.items():
            whole, groups = _narrowed(name, tensor), len(self._groups)
            shape = (
                (tensor.shape[0] // (self._count * groups), *whole.shape[1:]) if whole.ndim else ()
            )
            cut = whole.reshape(self.runs, self._per_run, groups, *shape)
            cut = cut if groups == self._replicas else cut[:, :, self._slices]
            for inputs, own in zip(runs, cut.swapaxes(1, 2), strict=True):
                inputs[name] = own[self._axes]
        return runs

    def stacked(self, outputs: Sequence[Array]) -> Array:
        """Returns one output of all runs, as [micro-batch, replica, ...]."""
        absent = tuple(None if axis == 0 else axis for axis in self._axes)
        each = [np.asarray(output)[absent].swapaxes(0, 1) for output in outputs]
        return each[0] if len(each) == 1 else np.concatenate(each)

    def per_micro_batch(self, values: Sequence[Array]) -> Array:
        """Returns a value of each run, which all replicas share, as `stacked` would an output."""
        repeated = np.repeat(np.stack(values), self._per_run, 0)[:, None]
        return np.repeat(repeated, self._replicas, 1)

    def as_input(self, stacked: Array) -> torch.Tensor:
        """Returns results in the order of a call's input, from one replica of each group."""
        return to_tensor(stacked[:, [group[0] for group in self._groups]])


def _narrowed(name: str, tensor: torch.Tensor) -> Array:
    if (dtype := NARROWED.get(tensor.dtype)) is None:
        return to_array(tensor)
    if dtype != torch.int32:
        return to_array(tensor.to(dtype))
    narrow = (wide := to_array(tensor)).astype(np.int32)
    if (changed := wide[narrow != wide]).size:
        raise Error(f"the input {name!r} holds {changed[0]}, but int64 is passed as int32")
    return narrow


def joined(stacked: Array, mode: OutputMode, period: int) -> torch.Tensor:
    """Returns those results that `mode` asks for, joined along their first axis."""
    if mode == OutputMode.Final:
        stacked = stacked[-1:]
    elif mode == OutputMode.EveryN:
        stacked = stacked[period - 1 :: period]
    elif mode == OutputMode.Sum:
        stacked = widen(stacked).sum(0, keepdims=True).astype(stacked.dtype)
    count, shape = stacked.shape[0] * stacked.shape[1], stacked.shape[2:]
    whole = shape if count == 1 else (count * shape[0], *shape[1:]) if shape else (count,)
    return to_tensor(stacked.reshape(whole))
