"""An allocated vertex program, ready to run."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import vertex
from ..dialects.host import InputOp, held_types
from ..dialects.module import replicas_of
from ..dialects.onnx.base import OnnxOp
from ..dialects.traits import OutputPort
from ..dialects.types import Spec
from ..dialects.views import apply_chain, invert_chain
from ..errors import ExecutionError, InvalidInputError
from ..target.chip import MAX_REPLICAS
from ..target.dtypes import Array
from .checked.run import CheckedRun
from .fast.run import FastProgram
from .mpi import Job, launched_job
from .replicas import Rendezvous, ReplicaHost, join, split
from .state import Host, State

_Op = TypeVar("_Op", bound=vertex.VertexOp)


class Checkpoint(NamedTuple):
    """The state of one replica between runs, with the weights in the model's own shapes."""

    weights: Mapping[str, Array]
    slots: Mapping[tuple[str, int], Array]
    seed: int
    seeds_drawn: int


class Program:
    """An allocated vertex program together with its state, ready to run.

    It is safe to use from several threads. Runs that change the state or span MPI ranks take turns,
    and other runs may overlap.
    """

    def __init__(self, module: ModuleOp, seed: int = 0) -> None:
        self.module = module
        self._transfers = [op for op in module.walk() if isinstance(op, vertex.TransferOp)]
        self.inputs = self._specs(vertex.InputOp, "tensor")
        self.outputs = self._specs(vertex.OutputOp, "tensor")
        self.parameters = self._specs(vertex.ParameterOp, "tensor")
        self.streams = self._specs(vertex.HostLoadOp, "stream")
        """The type of one item of each stream that the program loads from."""
        self.output_streams = self._specs(vertex.HostStoreOp, "stream")
        self.host_inputs = {
            op.tensor.data: held_types([op.result])[0]
            for op in module.ops
            if isinstance(op, InputOp) and op.tensor.data not in self.inputs
        }
        """The ONNX type of each input that only the host reads."""
        self.output_names = [
            OutputPort.name_of(op) for op in module.ops if op.has_trait(OutputPort)
        ]
        self._parameters = {op.tensor.data: op for op in self._ops(vertex.ParameterOp)}
        self._buffers = {op.buffer.data: op for op in self._ops(vertex.RemoteBufferOp)}
        self._lock = threading.RLock()
        stateful = vertex.AssignOp | vertex.RemoteStoreOp | vertex.SeedOp
        self._changes_state = any(
            isinstance(op, stateful) or (isinstance(op, OnnxOp) and op.RANDOM)
            for op in module.walk()
        )
        self._collectives = self._ops(vertex.CollectiveOp)
        self.replicas = replicas_of(module)
        if self.replicas > MAX_REPLICAS:
            raise InvalidInputError(f"a program has at most {MAX_REPLICAS} replicas")
        self._job = launched_job() if self.replicas > 1 else Job()
        self.local_replicas = self._job.local_replicas(self.replicas)
        self._states = [State({}, seed=seed) for _ in self.local_replicas]
        self.set_weights({name: op.value.array for name, op in self._parameters.items()})

    def _ops(self, kind: type[_Op]) -> list[_Op]:
        return [op for op in self._transfers if isinstance(op, kind)]

    def _specs(self, kind: type[vertex.InboundOp | vertex.OutboundOp], key: str) -> dict[str, Spec]:
        """Returns the type of each tensor or stream that ops of `kind` name under `key`."""
        specs: dict[str, Spec] = {}
        for op in self._ops(kind):
            if specs.setdefault(name := op.settings()[key], op.spec) != op.spec:
                raise InvalidInputError(
                    f"the {key} {name!r} is both a {specs[name]} and a {op.spec}"
                )
        return specs

    @cached_property
    def _fast(self) -> FastProgram:
        return FastProgram(self.module)

    @cached_property
    def _overflow_checker(self) -> FastProgram:
        return FastProgram(self.module, check_overflow=True)

    def run(
        self, inputs: Mapping[str, Array], checked: bool = False, check_overflow: bool = False
    ) -> dict[str, Array]:
        """Runs the program once, and returns its outputs by name, in arrays that the caller owns.

        `inputs` must match `self.inputs` and `self.streams`. With replicas, inputs and outputs have
        an extra first axis, over `local_replicas`.
        """
        each = split(inputs, len(self.local_replicas)) if self.replicas > 1 else [inputs]
        with self._lock if self._changes_state or self._job.size > 1 else nullcontext():
            if check_overflow and checked:  # Its padding holds NaN, so a fast run checks first.
                self._run_replicas(each, self._overflow_checker.run)
            if checked:
                hosts = self._run_replicas(each, lambda host: CheckedRun(self.module, host).run())
            else:
                hosts = self._run_replicas(
                    each, (self._overflow_checker if check_overflow else self._fast).run
                )
            if self._changes_state:
                self._states = [host.state for host in hosts]
        outputs = list(map(self._outputs, hosts))
        return join(outputs) if self.replicas > 1 else outputs[0]

    def _run_replicas(
        self, inputs: Sequence[Mapping[str, Array]], run: Callable[[Host], None]
    ) -> list[ReplicaHost]:
        """Calls `run` with a new host for each local replica, and returns those hosts."""
        local = self.local_replicas
        rendezvous = Rendezvous(self._job, local, self._collectives)
        hosts = [
            ReplicaHost(given, state, self._buffers, rendezvous, replica)
            for given, state, replica in zip(inputs, self._states, local, strict=True)
        ]

        def run_replica(replica: int) -> None:
            # Overflow and NaN are results, as on the device; and padding holds NaN.
            with np.errstate(all="ignore"):
                run(hosts[local.index(replica)])

        rendezvous.run(run_replica)
        return hosts

    def _outputs(self, host: Host) -> dict[str, Array]:
        streams = {
            name: np.stack(host.stored[name]) if host.stored[name] else np.empty((0, *shape), dtype)
            for name, (shape, dtype) in self.output_streams.items()
        }
        return {name: host.outputs[name] for name in self.output_names} | streams

    def weights(self) -> dict[str, Array]:
        """Returns a copy of the current value of each parameter, on the first local replica."""
        return self._weights(self._states[0])

    def _weights(self, state: State) -> dict[str, Array]:
        held, weights = state.parameters, dict[str, Array]()
        for name, op in self._parameters.items():
            weights[name] = apply_chain(
                held[name], invert_chain(op.shape.data, op.views.data) or ()
            ).copy()
        return weights

    def _to_tile_order(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        """Returns copies of `weights` with the views of their parameter ops applied."""
        return {
            name: apply_chain(value, self._parameters[name].views.data).copy()
            for name, value in weights.items()
        }

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        """Replaces the named parameters on every local replica. Each must match `parameters`."""
        held = self._to_tile_order(weights)
        with self._lock:
            self._states = [replace(s, parameters={**s.parameters, **held}) for s in self._states]

    def checkpoints(self) -> list[Checkpoint]:
        """Returns the state of every replica, those of other ranks too. All ranks must call it."""
        with self._lock:
            own = [
                Checkpoint(self._weights(s), s.slots, s.seed, s.seeds_drawn) for s in self._states
            ]
            shared = self._job.all_gather(own)
        if not all(
            isinstance(each, Checkpoint)
            for of_rank in shared
            for each in cast(list[object], of_rank)
        ):
            raise ExecutionError("every MPI rank must save the program at the same point")
        return [each for of_rank in shared for each in of_rank]

    def restore(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Replaces the state with one that `checkpoints` returned for the same program."""
        if len(checkpoints) != self.replicas:
            raise InvalidInputError(f"it has {len(checkpoints)} states, and needs {self.replicas}")
        states = [self._restored(checkpoints[replica]) for replica in self.local_replicas]
        with self._lock:
            self._states = states

    def _restored(self, checkpoint: Checkpoint) -> State:
        weights, slots, seed, seeds_drawn = checkpoint
        if {name: Spec(x.shape, x.dtype) for name, x in weights.items()} != self.parameters:
            raise InvalidInputError("the state does not match the program's parameters")
        for (name, slot), item in slots.items():
            buffer = self._buffers.get(name)
            if not buffer or slot >= buffer.slots.data or buffer.item != (item.shape, item.dtype):
                raise InvalidInputError(f"the state does not match the remote buffer {name!r}")
        return State(self._to_tile_order(weights), slots, seed, seeds_drawn)

    def set_seed(self, seed: int) -> None:
        """Restarts the random ops from `seed`."""
        with self._lock:
            self._states = [replace(state, seed=seed, seeds_drawn=0) for state in self._states]
