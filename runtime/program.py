"""An allocated vertex program, ready to run."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import vertex
from ..dialects.host import InputOp, OutputOp, held_types
from ..dialects.onnx.base import OnnxOp
from ..dialects.types import Spec
from ..dialects.views import apply_chain, invert_chain
from ..errors import InvalidInputError
from ..target.dtypes import Array
from .checked import CheckedRun
from .fast import FastProgram
from .host import Host, State

_Op = TypeVar("_Op", bound=vertex.VertexOp)


class Checkpoint(NamedTuple):
    """All that outlasts a run, with the weights as the user sees them."""

    weights: Mapping[str, Array]
    slots: Mapping[tuple[str, int], Array]
    seed: int
    seeds_drawn: int


class Program:
    """Runs that change the state take turns. Others may overlap, on any number of threads."""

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
        outputs = (op for op in module.ops if isinstance(op, OutputOp | vertex.OutputOp))
        self.output_names = [op.tensor.data for op in outputs]
        self._parameters = {op.tensor.data: op for op in self._ops(vertex.ParameterOp)}
        self._buffers = {op.buffer.data: op for op in self._ops(vertex.RemoteBufferOp)}
        self._lock = threading.RLock()
        changers = vertex.AssignOp | vertex.RemoteStoreOp | vertex.SeedOp
        self._changes_state = any(
            isinstance(op, changers) or (isinstance(op, OnnxOp) and op.RANDOM)
            for op in module.walk()
        )
        self.state = State({}, seed=seed)
        self.set_weights({name: op.value.array for name, op in self._parameters.items()})

    def _ops(self, kind: type[_Op]) -> list[_Op]:
        return [op for op in self._transfers if isinstance(op, kind)]

    def _specs(self, kind: type[vertex.InboundOp | vertex.OutboundOp], key: str) -> dict[str, Spec]:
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
    def _watched(self) -> FastProgram:
        return FastProgram(self.module, check_overflow=True)

    def run(
        self, inputs: Mapping[str, Array], checked: bool = False, check_overflow: bool = False
    ) -> dict[str, Array]:
        """`inputs` must match `self.inputs` and `self.streams`. The caller owns the results."""
        # Overflow and NaN are results, as on the device; and padding holds NaN.
        with self._lock if self._changes_state else nullcontext(), np.errstate(all="ignore"):
            if check_overflow and checked:  # padding holds NaN there, so a fast run looks first
                self._watched.run(Host(inputs, self.state, self._buffers))
            host = Host(inputs, self.state, self._buffers)
            if checked:
                CheckedRun(self.module, host).run()
            else:
                (self._watched if check_overflow else self._fast).run(host)
            if self._changes_state:
                self.state = host.state
        streams = {
            name: np.stack(host.stored[name]) if host.stored[name] else np.empty((0, *shape), dtype)
            for name, (shape, dtype) in self.output_streams.items()
        }
        return {name: host.outputs[name] for name in self.output_names} | streams

    def weights(self) -> dict[str, Array]:
        """A copy of the present value of each parameter."""
        held, weights = self.state.parameters, dict[str, Array]()
        for name, op in self._parameters.items():
            weights[name] = apply_chain(
                held[name], invert_chain(op.shape.data, op.views.data) or ()
            ).copy()
        return weights

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        """Each must match `self.parameters`."""
        held = {
            name: apply_chain(value, self._parameters[name].views.data).copy()
            for name, value in weights.items()
        }
        with self._lock:
            self.state = replace(self.state, parameters={**self.state.parameters, **held})

    def checkpoint(self) -> Checkpoint:
        with self._lock:
            state = self.state
            return Checkpoint(self.weights(), state.slots, state.seed, state.seeds_drawn)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Goes on from a checkpoint of this program."""
        weights, slots, seed, seeds_drawn = checkpoint
        if {name: Spec(x.shape, x.dtype) for name, x in weights.items()} != self.parameters:
            raise InvalidInputError("the state does not match the program's parameters")
        for (name, slot), item in slots.items():
            buffer = self._buffers.get(name)
            if not buffer or slot >= buffer.slots.data or buffer.item != (item.shape, item.dtype):
                raise InvalidInputError(f"the state does not match the remote buffer {name!r}")
        with self._lock:
            self.state = State({}, slots, seed, seeds_drawn)
            self.set_weights(weights)

    def set_seed(self, seed: int) -> None:
        """Starts the random numbers again."""
        with self._lock:
            self.state = replace(self.state, seed=seed, seeds_drawn=0)
