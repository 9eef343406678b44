"""An allocated vertex program, ready to run."""

import threading
import warnings
from collections.abc import Callable, Container, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import vertex
from ..dialects.batch import micro_batches_of
from ..dialects.guesses import require_weights
from ..dialects.host import InputOp, held_types
from ..dialects.module import replicas_of
from ..dialects.narrowing import NEEDS_SAMPLES, SKIPS_OVERFLOW, WATCHED, is_set
from ..dialects.onnx.base import OnnxOp
from ..dialects.ports import ports_with
from ..dialects.replicas import shard_of
from ..dialects.state import state_of
from ..dialects.traits import OutputPort
from ..dialects.types import Spec
from ..errors import InvalidInputError, PrecisionOverflowError
from ..target.chip import MAX_REPLICAS
from ..target.dtypes import FLOAT32, Array, kind, widen
from .checked.run import CheckedRun
from .fast.engines import chosen_engine, fast_program
from .fast.halves import to_storage_dtype
from .fast.run import FastProgram
from .in_place import Journal
from .mpi import Job, job_for
from .overflow import HALF_OVERFLOWS_AT, MAX_HALF, OverflowCheck
from .replicas import Rendezvous, ReplicaHost, join, split
from .slices import Parts, Slice
from .state import Host, State
from .stored import stored_tensors

_Op = TypeVar("_Op", bound=vertex.VertexOp)
_Runner: TypeAlias = Callable[[int, Host], None]
"""Runs the slice of this number."""


class SavedState(NamedTuple):
    """The state of one replica between runs, with the weights in the model's own shapes."""

    weights: Mapping[str, Array]
    slots: Mapping[tuple[str, int], Array]
    seed: int
    seeds_drawn: int


def _are_finite(outputs: Iterable[Mapping[str, Array]]) -> bool:
    arrays = (x for each in outputs for x in each.values() if hasattr(x, "dtype"))
    return all(np.isfinite(x).all() for x in arrays if kind(x.dtype) == "f")


class Program:
    """An allocated vertex program together with its state, ready to run.

    It is safe to use from several threads. Runs that change the state or span MPI ranks take turns,
    and other runs may overlap.
    """

    def __init__(self, module: ModuleOp, seed: int = 0, beside: "Program | None" = None) -> None:
        """An entry point has the very state of the one that it is `beside`, in the same module."""
        self.module = module
        self._transfers = [op for op in module.walk() if isinstance(op, vertex.TransferOp)]
        self.inputs = self._specs(vertex.InputOp, "tensor")
        self.outputs = self._specs(vertex.OutputOp, "tensor")
        self._specs(vertex.ParameterOp, "tensor")  # which raises if two of one name differ
        self._stored, state = stored_tensors(module), state_of(module)
        self._parts = parts = Parts(module, self._stored)
        self._held = {name: parts.replica_spec(name, x.spec) for name, x in self._stored.items()}
        self.sharded = parts.sharded.keys()
        """The parameters of which each replica holds only a shard."""
        narrowed = ports_with(module, "narrowed")
        self._read_in_float16 = narrowed | ports_with(module, "read_in_float16")
        self.replica_parameters = {n: spec for n, spec in self._held.items() if n not in state}
        self.parameters = self.replica_parameters | {
            name: parts.unsharded_spec(name) for name in self.sharded
        }
        self.state = {
            name: spec._replace(dtype=FLOAT32) if name in narrowed else spec
            for name in state
            if (spec := self._held.get(name))
        }
        """The type that the model gives each input which stays on the chip."""
        self.streams = self._specs(vertex.HostLoadOp, "stream")
        """The type of one item of each stream that the program loads from."""
        self.output_streams = self._specs(vertex.HostStoreOp, "stream")
        if count := micro_batches_of(module):
            # A pipeline's streams have a known length, and so are plain inputs and outputs.
            for ports, streams in (
                (self.inputs, self.streams),
                (self.outputs, self.output_streams),
            ):
                ports |= {name: Spec((count, *x.shape), x.dtype) for name, x in streams.items()}
            self.streams = {}
        self.host_inputs = {
            op.tensor.data: held_types([op.result])[0]
            for op in module.ops
            if isinstance(op, InputOp) and op.tensor.data not in self.inputs
        }
        """The ONNX type of each input that only the host reads."""
        self.output_names = [
            OutputPort.name_of(op) for op in module.ops if op.has_trait(OutputPort)
        ]
        loaded = list(module.get_toplevel_object().walk())
        self._lock: threading.RLock = beside._lock if beside else threading.RLock()
        self._fast_programs: dict[tuple[str, OverflowCheck], list[FastProgram]] = {}
        stateful = vertex.AssignOp | vertex.RemoteStoreOp | vertex.SeedOp
        self.changes_state = any(
            isinstance(op, stateful) or (isinstance(op, OnnxOp) and op.RANDOM) for op in loaded
        )
        self.replicas = replicas_of(module)
        if self.replicas > MAX_REPLICAS:
            raise InvalidInputError(f"a program has at most {MAX_REPLICAS} replicas")
        self.job: Job = beside.job if beside else job_for(self.replicas)
        self.local_replicas = self.job.local_replicas(self.replicas)
        self._beside, self._seed = beside, seed
        self._laid_out: list[State] = []
        self._made_slices: list[Slice] = []

    @property
    def _slices(self) -> list[Slice]:
        if not self._made_slices:
            with self._lock:
                made = (Slice(self.module, number) for number in range(self._parts.count))
                self._made_slices = self._made_slices or list(made)
        return self._made_slices

    @property
    def _states(self) -> list[State]:
        """The state of each slice of each local replica, in turn. Entry points share it."""
        if self._beside:
            return self._beside._states
        if not self._laid_out:
            with self._lock:
                self._laid_out[:] = self._laid_out or self._first_states()
        return self._laid_out

    def _first_states(self, left_out: Container[str] = ()) -> list[State]:
        require_weights(self.module, "run, be saved or give its weights")
        slices = [self._first_values(number, left_out) for number in range(self._parts.count)]

        def own(values: dict[str, Array], replica: int) -> dict[str, Array]:
            shards = values.keys() & self._parts.sharded
            values = values | {n: shard_of(values[n], replica, self.replicas) for n in shards}
            return self._to_tile_order(values)

        return [
            State(shared | own(others, replica), seed=self._seed)
            for replica in self.local_replicas
            for shared, others in slices
        ]

    def _first_values(
        self, number: int, left_out: Container[str]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Returns the weights that a slice shares with other replicas, as runs hold them.

        It also returns its state and what is sharded, as the model has those.
        """
        blobs = {n: x.value.of_slice(number) for n, x in self._stored.items() if n not in left_out}
        others = {n: x.array for n, x in blobs.items() if n in self.state or n in self.sharded}
        weights = self._to_tile_order({n: x.array for n, x in blobs.items() if n not in others})
        for name, held in weights.items():
            held.flags.writeable = False
            if blobs[name].stored_size == held.size:  # the IR and the runs share one copy
                blobs[name].hold(self._stored[name].from_tile_order(held))
        return weights, others

    def _by_replica(self, states: Sequence[State]) -> list[Sequence[State]]:
        count = self._parts.count
        return [states[first : first + count] for first in range(0, len(states), count)]

    def _for_slices(
        self, values: Iterable[Mapping[str, Array]], copy: bool | None = None
    ) -> list[dict[str, Array]]:
        """Returns what each slice of some replicas holds of their whole `values`."""
        parts = (self._parts.of(x, number) for x in values for number in range(self._parts.count))
        return [self._to_tile_order(part, copy) for part in parts]

    @contextmanager
    def borrowing(self, lender: "Program", replica: int | None = None) -> Generator[None]:
        """A context whose runs start from the parameters and the state that `lender` has now.

        Each local replica takes those of its counterpart, or all take those of one `replica`. A
        parameter that both hold in the same order is shared, as no run writes to one.
        """
        shared = self._held.keys() & lender._held.keys()
        with self._lock:
            with lender._lock:
                lent = lender._by_replica(lender._states)
                lent = lent if replica is None else [lent[replica]]
                values = self._for_slices(lender._read(states, shared) for states in lent)
                firsts = (states[0] for states in lent for _ in range(self._parts.count))
                pairs = zip(firsts, self._first_states(shared), values, strict=True)
                states = [replace(x, parameters={**own.parameters, **new}) for x, own, new in pairs]
            self._laid_out[:] = states
            try:
                yield
            finally:
                self._laid_out.clear()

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

    def _runner(self, checked: bool, check: OverflowCheck, engine: str) -> _Runner:
        if checked:
            return lambda number, host: CheckedRun(
                self._slices[number].module, host, check != "none"
            ).run()
        if (key := (engine, check)) not in self._fast_programs:
            with self._lock:
                if key not in self._fast_programs:
                    modules = (each.module for each in self._slices)
                    with np.errstate(all="ignore"):  # as in a run, for what is computed only once
                        self._fast_programs[key] = [fast_program(x, engine, check) for x in modules]
        return lambda number, host: self._fast_programs[key][number].run(host)

    def run(
        self,
        inputs: Mapping[str, Array],
        checked: bool = False,
        check: OverflowCheck = "precision",
        engine: str | None = None,
    ) -> dict[str, Array]:
        """Runs the program once, and returns its outputs by name, in arrays that the caller owns.

        `inputs` must match `self.inputs` and `self.streams`. With replicas, inputs and outputs have
        an extra first axis, over `local_replicas`.
        """
        if is_set(self.module, NEEDS_SAMPLES):
            raise InvalidInputError(
                "this program can report, but cannot run: precision float8 takes its scales from "
                "typical inputs, so compile it with sample_inputs (--sample-inputs)"
            )
        if check == "precision" and not is_set(self.module, WATCHED):
            check = "none"
        with self.job.turn, self._lock if self.changes_state else nullcontext():
            try:
                return self._run(inputs, checked, check, engine)
            except PrecisionOverflowError as error:
                if check != "precision" or not is_set(self.module, SKIPS_OVERFLOW):
                    raise
                outputs = self._run(inputs, checked, "none", engine, unless_finite=error)
                warnings.warn(f"the step is skipped: {error}", RuntimeWarning, stacklevel=3)
                return outputs

    def _run(
        self,
        inputs: Mapping[str, Array],
        checked: bool,
        check: OverflowCheck,
        engine: str | None,
        unless_finite: PrecisionOverflowError | None = None,
    ) -> dict[str, Array]:
        """Makes one run, which changes the state only if it succeeds.

        It raises `unless_finite` if all outputs are finite, as nothing would show that overflow.
        """
        # The padding of a checked run holds NaN, so a fast run looks for any new NaN first.
        runs_twice = checked and check == "all"
        with self.job.together("starting two runs" if runs_twice else "starting a run"):
            each = split(inputs, len(self.local_replicas)) if self.replicas > 1 else [inputs]
            run = self._runner(checked, check, chosen_engine(engine))
        journal, before = Journal(), self._states[0]
        try:
            if runs_twice:
                self._run_replicas(each, self._runner(False, check, "numpy"), journal)
            hosts = self._run_replicas(each, run, journal)
            with self.job.together("ending a run"):
                outputs = list(map(self._outputs, hosts[:: self._parts.count]))
                joined = join(outputs) if self.replicas > 1 else outputs[0]
            if unless_finite and all(self.job.all_gather("skipping a step", _are_finite(outputs))):
                raise unless_finite
            if self.changes_state:
                self._states[:] = [self._widened(host.state) for host in hosts]
        except BaseException:
            if self._states[0] is before:
                journal.undo()
            raise
        return joined

    def _run_replicas(
        self, inputs: Sequence[Mapping[str, Array]], run: _Runner, journal: Journal
    ) -> list[ReplicaHost]:
        """Calls `run` with a new host for each slice of each local replica, and returns those."""
        slices, count = self._slices, self._parts.count
        local = range(self.local_replicas.start * count, self.local_replicas.stop * count)
        rendezvous = Rendezvous(self.job, local, [each.collectives for each in slices])
        hosts = [
            ReplicaHost(
                inputs[n // count], state, slices[n % count].buffers, rendezvous, own, count
            )
            for n, (state, own) in enumerate(zip(list(self._states), local, strict=True))
        ]

        def run_replica(member: int) -> None:
            host = hosts[local.index(member)]
            host.journal = journal
            # Overflow and NaN are results, as on the device; and padding holds NaN.
            with np.errstate(all="ignore"):
                run(member % count, host)

        def cancel() -> None:
            for host in hosts:
                host.is_cancelled = True

        rendezvous.run(run_replica, cancel)
        return hosts

    def _widened(self, state: State) -> State:
        """Returns `state` with the model's state in the fast run's types, to spare conversions."""
        held = {name: to_storage_dtype(state.parameters[name]) for name in self.state}
        return replace(state, parameters={**state.parameters, **held})

    def _outputs(self, host: Host) -> dict[str, Array]:
        streams = {
            name: np.stack(host.stored[name]) if host.stored[name] else np.empty((0, *shape), dtype)
            for name, (shape, dtype) in self.output_streams.items()
        }
        return {name: host.outputs[name] for name in self.output_names} | streams

    def weights(self, names: Iterable[str]) -> dict[str, Array]:
        """Returns a copy of the current value of some parameters, on the first local replica.

        One that is `sharded` comes from all replicas, so then all ranks must call it.
        """
        replicas, names = self._by_replica(self._states), list(names)
        values = {name: x.copy() for name, x in self._read(replicas[0], names).items()}
        if sharded := [name for name in names if name in self.sharded]:
            with self.job.turn:
                own = [self._read(states, sharded) for states in replicas]
                each = [x for rank in self.job.all_gather("reading the state", own) for x in rank]
            values |= {n: self._parts.unsharded(n, [x[n] for x in each]) for n in sharded}
        return values

    def replica_weights(self) -> list[dict[str, Array]]:
        """Returns the parameters of each local replica. The caller must not change the arrays."""
        return [self._read(states, self.parameters) for states in self._by_replica(self._states)]

    def set_replica_weights(self, weights: Sequence[Mapping[str, Array]]) -> None:
        """Replaces the named parameters of each local replica by its own values."""
        self._replace(self._for_slices(weights, copy=True))

    def _read(self, slices: Sequence[State], names: Iterable[str]) -> dict[str, Array]:
        """Returns a replica's parameters in the model's own shapes, as views where they can be."""

        def parts(name: str) -> list[Array]:
            return [self._stored[name].from_tile_order(x.parameters[name]) for x in slices]

        return {name: self._parts.joined(name, parts(name)) for name in names}

    def _to_tile_order(
        self, values: Mapping[str, Array], copy: bool | None = None
    ) -> dict[str, Array]:
        """Returns parameters as a run holds them. State gets new arrays, as runs write to it."""
        held: dict[str, Array] = {}
        for name, value in values.items():
            if name in self.state:
                with np.errstate(over="ignore"):
                    value = to_storage_dtype(value.astype(self._held[name].dtype, copy=False))
            held[name] = self._stored[name].to_tile_order(value, name in self.state or copy)
        return held

    def check_range(self, values: Mapping[str, Array]) -> None:
        """Raises if `precision=` would make an element of these weights or this state infinite."""
        for name in self._read_in_float16.intersection(values):
            sizes = np.abs(widen(values[name]))
            if (largest := sizes.max(where=np.isfinite(sizes), initial=0)) >= HALF_OVERFLOWS_AT:
                raise PrecisionOverflowError(
                    f"{'state' if name in self.state else 'weight'} {name!r}: overflow: "
                    f"the program reads it in float16, and {largest:g} exceeds {MAX_HALF:g}. Name "
                    "the nodes that read it in float32_nodes (--float32-node)."
                )

    def read_state(self) -> list[dict[str, Array]]:
        """Returns a copy of the model's state on each local replica."""
        with self._lock:
            each = (self._read(x, self.state).items() for x in self._by_replica(self._states))
            return [{n: x.astype(self.state[n].dtype, "C") for n, x in held} for held in each]

    def set_state(self, values: Sequence[Mapping[str, Array]]) -> None:
        """Replaces some of the model's state on each local replica. Each must match `state`."""
        self._replace(self._for_slices(values))

    def _replace(self, held: Sequence[Mapping[str, Array]]) -> None:
        with self._lock:
            pairs = zip(self._states, held, strict=True)
            self._states[:] = [replace(s, parameters={**s.parameters, **new}) for s, new in pairs]

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        """Replaces the named parameters on every local replica. Each must match `parameters`."""
        if self.sharded.isdisjoint(weights):
            self._replace(self._for_slices([weights], copy=True) * len(self.local_replicas))
        else:
            own = [self._parts.of_replica(weights, replica) for replica in self.local_replicas]
            self.set_replica_weights(own)

    def saved_states(self) -> list[SavedState]:
        """Returns the state of every replica, those of other ranks too. All ranks must call it.

        The caller must not change the arrays.
        """
        with self.job.turn, self._lock:
            ranks = self.job.all_gather("saving the program", self._states)
            return [
                self._saved(states) for of_rank in ranks for states in self._by_replica(of_rank)
            ]

    def _saved(self, slices: Sequence[State]) -> SavedState:
        state, held = slices[0], self._read(slices, self._held)
        held |= {name: held[name].astype(self._held[name].dtype) for name in self.state}
        return SavedState(held, state.slots, state.seed, state.seeds_drawn)

    def restore(self, saved_states: Sequence[SavedState]) -> None:
        """Replaces the state with one that `saved_states` returned for the same program."""
        if len(saved_states) != self.replicas:
            raise InvalidInputError(f"it has {len(saved_states)} states, and needs {self.replicas}")
        states = [
            x for replica in self.local_replicas for x in self._restored(saved_states[replica])
        ]
        with self._lock:
            self._states[:] = states

    def _restored(self, saved: SavedState) -> list[State]:
        weights, slots, seed, seeds_drawn = saved
        if {name: Spec(x.shape, x.dtype) for name, x in weights.items()} != self._held:
            raise InvalidInputError("the state does not match the program's parameters")
        for (name, slot), item in slots.items():
            buffer = self._slices[0].buffers.get(name)
            if not buffer or slot >= buffer.slots.data or buffer.item != (item.shape, item.dtype):
                raise InvalidInputError(f"the state does not match the remote buffer {name!r}")
        return [State(own, slots, seed, seeds_drawn) for own in self._for_slices([weights])]

    @property
    def random_state(self) -> tuple[int, int]:
        """The seed, and how many seeds the first local replica has derived from it."""
        return self._states[0].seed, self._states[0].seeds_drawn

    def set_seed(self, seed: int, drawn: int = 0) -> None:
        """Restarts the random ops from `seed`, as if so many seeds had been `drawn` from it."""
        with self._lock:
            self._states[:] = [
                replace(state, seed=seed, seeds_drawn=drawn) for state in self._states
            ]
