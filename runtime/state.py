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


@dataclass(frozen=True)
class State:
    """Its arrays are replaced, never changed, so a run that fails leaves no trace."""

    parameters: Mapping[str, Array]
    """As the tiles hold them: after the views of their ops."""
    slots: Mapping[tuple[str, int], Array] = field(default_factory=dict[tuple[str, int], Array])
    """What has been stored in the remote buffers."""
    seed: int = 0
    seeds_drawn: int = 0


def _call(
    function: host.FunctionOp, arguments: list[Any], random: np.random.Generator
) -> list[Any]:
    # Imported late, as it brings in `onnx`, which a program for the tiles alone does not need.
    from .evaluator import run_block

    try:
        return run_block(function.body.block, arguments, random)
    except Exception as error:  # Host code may be the user's own.
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise ExecutionError(f"in the host region {function.label.data!r}: {cause}") from error


class Host:
    """Serves one run."""

    def __init__(
        self,
        inputs: Mapping[str, Array],
        state: State,
        buffers: Mapping[str, vertex.RemoteBufferOp],
    ) -> None:
        self.outputs: dict[str, Array] = {}
        self.stored: dict[str, list[Array]] = defaultdict(list)
        self._inputs, self._before, self._buffers = inputs, state, buffers
        self._loaded: dict[str, int] = defaultdict(int)
        self._parameters, self._slots = dict(state.parameters), dict(state.slots)
        self._values: dict[SSAValue, Any] = {}
        self._seeds_drawn = state.seeds_drawn
        self._cycles = 0

    def spend(self, cycles: int) -> Sequence[Array]:
        """Advances the cycle counter."""
        self._cycles += cycles
        return ()

    def read_counter(self, op: vertex.CycleCountOp) -> Array:
        high, low = divmod(self._cycles, 2**32)
        return np.full(vertex.layout_of(op.result).shape, (low, high % 2**32), np.uint32)

    @property
    def state(self) -> State:
        changed = {"parameters": self._parameters, "slots": self._slots}
        return replace(self._before, seeds_drawn=self._seeds_drawn, **changed)

    @cached_property
    def _random(self) -> np.random.Generator:
        """For the random ops of host code."""
        return np.random.default_rng(self._draw(salt=0))

    def _draw(self, salt: int) -> np.random.SeedSequence:
        self._seeds_drawn += 1
        return np.random.SeedSequence(self._before.seed, spawn_key=(salt, self._seeds_drawn))

    @singledispatchmethod
    def serve(self, op: vertex.TransferOp, *sent: Array) -> Sequence[Array]:
        """The results of a transfer, which must not be changed. The host may keep `sent`.

        Raises IndexError for what does not exist.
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
        items, position = self._inputs[name], self._loaded[name]
        if position == len(items):
            raise IndexError(f"the stream {name!r} has no more than its {position} items")
        self._loaded[name] += 1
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
        name = op.buffer.data
        if offset is not None and offset.ndim:
            return (apply_chain(self._stacked(name, offset), op.views.data),)
        _, slot = self._slot(name, offset)
        if (item := self._slots.get((name, slot))) is None:
            item = self._initial(name)[slot, ...]
        return (apply_chain(item, op.views.data),)

    def _initial(self, name: str) -> Array:
        buffer = self._buffers[name]
        if buffer.value is not None:
            return buffer.value.array
        return np.broadcast_to(np.zeros(*buffer.item), (buffer.slots.data, *buffer.item.shape))

    def _stacked(self, name: str, offsets: Array) -> Array:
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
        self._slots[self._slot(op.buffer.data, offset)] = apply_chain(value, op.views.data)
        return ()

    @serve.register
    def _send(self, op: vertex.SendOp, *values: Array) -> Sequence[Array]:
        for copy, value, piece in zip(op.results, values, op.pieces.data, strict=True):
            self._values[copy] = apply_chain(value, piece.views)
        return ()

    @serve.register
    def _receive(self, op: vertex.ReceiveOp) -> Sequence[Array]:
        return [self._values[value] for value in op.operands]

    def step(self, op: host.StepOp) -> Sequence[Array]:
        """Does what involves no variable."""
        if isinstance(op, host.InputOp):
            self._values[op.result] = self._inputs[op.tensor.data]
        elif isinstance(op, host.OutputOp):
            self.outputs[op.tensor.data] = deepcopy(self._values[op.value])
        else:
            assert isinstance(op, host.CallOp)
            results = _call(
                op.callee, [self._values[value] for value in op.arguments], self._random
            )
            self._values.update(zip(op.results, results, strict=True))
        return ()

    @serve.register
    def _seed(self, op: vertex.SeedOp) -> Sequence[Array]:
        return (self._draw(op.salt.data).generate_state(1, np.uint64).reshape(()),)

    @serve.register
    def _parameter(self, op: vertex.ParameterOp) -> Sequence[Array]:
        return (self._parameters[op.tensor.data],)

    @serve.register
    def _assign(self, op: vertex.AssignOp, *values: Array) -> Sequence[Array]:
        for parameter, value in zip(op.parameters, values, strict=True):
            self._parameters[parameter.tensor.data] = np.asarray(value, order="C")
        return ()
