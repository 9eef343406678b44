"""The host's side of a run: inputs, outputs, streams, and the state that outlasts the run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, singledispatchmethod
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ..codelets.indexing import ResolveIndices
from ..dialects import host, vertex
from ..dialects.views import apply_chain
from ..errors import Error, ExecutionError
from ..target.dtypes import Array
from .in_place import Journal


@dataclass(frozen=True)
class State:
    """What one replica keeps from run to run.

    A run builds a new `State` and changes no array of the old one, so a failed run has no effect.
    The exception is the rows that it writes in place, which its `Journal` restores.
    """

    parameters: Mapping[str, Array]
    """Each parameter as the tiles hold it, that is, after the views of its op.

    The optimizer's state in remote buffers is here too, so that it is read and set alike.
    """
    slots: Mapping[tuple[str, int], Array] = field(default_factory=dict[tuple[str, int], Array])
    """The items stored in remote buffers so far, by the buffer's name and the slot."""
    seed: int = 0
    seeds_drawn: int = 0
    """How many seeds have been derived from `seed`. The two determine all later random numbers."""


class Cancelled(BaseException):
    """Ends the run of a replica whose `Host.is_cancelled` another thread has set."""


def _run_function(
    function: host.FunctionOp, arguments: list[Any], random: np.random.Generator
) -> list[Any]:
    """Returns the results of a host function. Any error in it is raised with the region's label."""
    # Imported late, as it brings in `onnx`, which a program for the tiles alone does not need.
    from ..evaluator import run_block

    try:
        return run_block(function.body.block, arguments, random)
    except Exception as error:  # Host code may be the user's own.
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise ExecutionError(f"in the host region {function.label.data!r}: {cause}") from error


class Host:
    """The host's side of one run: its transfers, its host code and its changes to the state."""

    def __init__(
        self,
        inputs: Mapping[str, Array],
        state: State,
        buffers: Mapping[str, vertex.RemoteBufferOp],
    ) -> None:
        self.journal = Journal()
        self.is_cancelled = False
        self.outputs: dict[str, Array] = {}
        self.stored: dict[str, list[Array]] = defaultdict(list)
        self._inputs, self._initial_state, self._buffers = inputs, state, buffers
        self._stream_positions: dict[str, int] = defaultdict(int)
        self._parameters, self._slots = dict(state.parameters), dict(state.slots)
        self._values: dict[SSAValue, Any] = {}
        self._seeds_drawn = state.seeds_drawn
        self._cycles = 0

    def add_cycles(self, cycles: int) -> Sequence[Array]:
        """Advances the cycle counter."""
        self._cycles += cycles
        return ()

    def read_counter(self, op: vertex.CycleCountOp) -> Array:
        """Returns the cycle counter for each tile, as a low and a high 32-bit word."""
        high, low = divmod(self._cycles, 2**32)
        return np.full(vertex.layout_of(op.result).shape, (low, high % 2**32), np.uint32)

    @property
    def state(self) -> State:
        """The state with this run's changes so far."""
        changed = {"parameters": self._parameters, "slots": self._slots}
        return replace(self._initial_state, seeds_drawn=self._seeds_drawn, **changed)

    @cached_property
    def _random(self) -> np.random.Generator:
        """The generator for the random ops of host code.

        The first host call of a run draws its seed, even if that call has no random op. Saved
        programs rely on this count to resume their sequence.
        """
        return np.random.default_rng(self._draw_seed(salt=0))

    def _draw_seed(self, salt: int, is_shared: bool = False) -> np.random.SeedSequence:
        """Returns the next seed of the program's sequence, mixed with `salt`."""
        self._seeds_drawn += 1
        return np.random.SeedSequence(self._initial_state.seed, spawn_key=(salt, self._seeds_drawn))

    @singledispatchmethod
    def serve(self, op: vertex.TransferOp, *sent: Array) -> Sequence[Array]:
        """Performs a transfer, and returns the arrays that it brings to the tiles.

        `sent` holds the arrays that it takes from the tiles, which the host may keep. The caller
        must not change the results. Raises IndexError for a stream item or a slot that does not
        exist.
        """
        return ()

    @serve.register
    def _input(self, op: vertex.InputOp) -> Sequence[Array]:
        return (apply_chain(self._inputs[op.tensor.data], op.views.data),)

    @serve.register
    def _output(self, op: vertex.OutputOp, value: Array) -> Sequence[Array]:
        self.outputs[op.tensor.data] = np.asarray(apply_chain(value, op.views.data), order="C")
        return ()

    @serve.register
    def _host_load(self, op: vertex.HostLoadOp) -> Sequence[Array]:
        name = op.stream.data
        items, position = self._inputs[name], self._stream_positions[name]
        if position == len(items):
            raise IndexError(f"the stream {name!r} has no more than its {position} items")
        self._stream_positions[name] += 1
        return (apply_chain(items[position, ...], op.views.data),)

    @serve.register
    def _host_store(self, op: vertex.HostStoreOp, value: Array) -> Sequence[Array]:
        self.stored[op.stream.data].append(apply_chain(value, op.views.data))
        return ()

    def _slot(self, name: str, offset: Array | None) -> tuple[str, int]:
        slot, count = 0 if offset is None else int(offset), self._buffers[name].slots.data
        if not 0 <= slot < count:
            raise IndexError(f"the remote buffer {name!r} has {count} slots, and no slot {slot}")
        return name, slot

    @serve.register
    def _remote_load(self, op: vertex.RemoteLoadOp, offset: Array | None = None) -> Sequence[Array]:
        if (name := op.buffer.data) not in self._buffers:
            return (apply_chain(self.parameter(name), op.views.data),)
        if offset is not None and offset.ndim:
            return (apply_chain(self._load_slots(name, offset), op.views.data),)
        _, slot = self._slot(name, offset)
        if (item := self._slots.get((name, slot))) is None:
            item = self._initial(name)[slot, ...]
        return (apply_chain(item, op.views.data),)

    def _initial(self, name: str) -> Array:
        """Returns the contents of a remote buffer before any store, as `[slots, *item]`."""
        buffer = self._buffers[name]
        if buffer.value is not None:
            return buffer.value.array
        return np.broadcast_to(np.zeros(*buffer.item), (buffer.slots.data, *buffer.item.shape))

    def _load_slots(self, name: str, offsets: Array) -> Array:
        """Returns the items at a vector of `offsets` in a remote buffer, stacked."""
        initial = self._initial(name)
        slots = ResolveIndices(offsets.dtype, len(initial)).resolve(offsets)
        keys: list[tuple[str, int]] = [(name, n) for n in slots.tolist()] if self._slots else []
        stored = {row: self._slots[key] for row, key in enumerate(keys) if key in self._slots}
        if not stored and slots.size and (np.diff(slots) == 1).all():
            return initial[slots[0] : slots[-1] + 1]
        items = initial[slots]
        for row, item in stored.items():
            items[row] = item
        return items

    @serve.register
    def _remote_store(
        self, op: vertex.RemoteStoreOp, value: Array, offset: Array | None = None
    ) -> Sequence[Array]:
        name, item = op.buffer.data, apply_chain(value, op.views.data)
        if name in self._buffers:
            self._slots[self._slot(name, offset)] = item
        else:
            self._parameters[name] = np.asarray(item, order="C")
        return ()

    @serve.register
    def _send(self, op: vertex.SendOp, *values: Array) -> Sequence[Array]:
        for copy, value, piece in zip(op.results, values, op.pieces.data, strict=True):
            self._values[copy] = apply_chain(value, piece.views)
        return ()

    @serve.register
    def _receive(self, op: vertex.ReceiveOp) -> Sequence[Array]:
        return [self._values[value] for value in op.operands]

    def execute(self, op: host.HostStepOp) -> Sequence[Array]:
        """Runs a `host.input`, `host.output` or `host.call`, which use host values only."""
        if isinstance(op, host.InputOp):
            self._values[op.result] = self._inputs[op.tensor.data]
        elif isinstance(op, host.OutputOp):
            self.outputs[op.tensor.data] = deepcopy(self._values[op.value])
        else:
            assert isinstance(op, host.CallOp)
            results = _run_function(
                op.callee, [self._values[value] for value in op.arguments], self._random
            )
            self._values.update(zip(op.results, results, strict=True))
        return ()

    @serve.register
    def _seed(self, op: vertex.SeedOp) -> Sequence[Array]:
        drawn = self._draw_seed(op.salt.data, op.shared.data)
        return (drawn.generate_state(1, np.uint64).reshape(()),)

    def parameter(self, name: str) -> Array:
        return self._parameters[name]

    @serve.register
    def _parameter(self, op: vertex.ParameterOp) -> Sequence[Array]:
        return (self.parameter(op.tensor.data),)

    @serve.register
    def _assign(self, op: vertex.AssignOp, *values: Array) -> Sequence[Array]:
        for parameter, value in zip(op.parameters, values, strict=True):
            self._parameters[parameter.tensor.data] = np.asarray(value)
        return ()
