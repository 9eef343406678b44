"""Runs one session step: cuts the inputs into micro-batches, and gathers the anchors."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

import numpy as np

from ...dialects.limits import MAX_ELEMENTS
from ...dialects.types import Spec
from ...target.dtypes import Array, Shape
from .dataflow import DataFlow
from .enums import AnchorReturnTypeId
from .errors import popart_runtime_error
from .narrowing import narrowed
from .stepio import PyStepIO, PyStepIOCallback

_Reader = Callable[[str, int], Array]
"""`read(name, index)` returns an input of one micro-batch, with a first axis of streams."""
_Writer = Callable[[str, int, Array], None]
"""`write(name, index, value)` stores an anchor's index-th returned value, for all replicas."""


def check_count(what: str, array: Array, shape: Shape) -> None:
    """Checks that `array` has as many elements as `shape`. Like PopART, it ignores the axes."""
    if array.size != math.prod(shape):
        raise popart_runtime_error(
            f"Unexpected number of elements for {what}: expected {math.prod(shape)}, as in the "
            f"shape {list(shape)}, but received {array.size}, in the shape {list(array.shape)}"
        )


def check_dtype(what: str, array: Array, spec: Spec) -> None:
    if array.dtype != spec.dtype:
        raise popart_runtime_error(
            f"Type discrepancy for {what}. User provided : {array.dtype} and expected : "
            f"{spec.dtype}. Consider a custom copy here (as memcpy cannot be used)"
        )


def check_destination(what: str, array: object, spec: Spec) -> None:
    """Checks that `array` can take the elements of a tensor of the type `spec`."""
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise popart_runtime_error(f"The array for {what} must be a writable numpy array")
    check_dtype(what, cast(Array, array), spec)
    check_count(what, cast(Array, array), spec.shape)


def copy_into(what: str, array: Array, value: Array) -> None:
    """Copies the elements of `value` into `array`, which may have other axes."""
    check_destination(what, array, Spec(value.shape, value.dtype))
    array[...] = value.reshape(array.shape)


def _within_limit(what: str, shape: Shape) -> Shape:
    if math.prod(shape) > MAX_ELEMENTS:
        raise popart_runtime_error(
            f"A step's {what} would have the shape {list(shape)}, and the limit is "
            f"{MAX_ELEMENTS:,} elements: lower batchesPerStep"
        )
    return shape


@dataclass
class SessionStep:
    """The data movement of one `Session.run`, which PopART calls a step."""

    flow: DataFlow
    accumulation: int
    inputs: Mapping[str, Spec]
    """The inputs that an anchor or the loss depends on."""
    unused_inputs: Collection[str]
    anchors: Mapping[str, Spec]
    replicas: int
    broadcast: Collection[str]
    """The inputs that have one stream for all replicas."""
    depth: int = 1
    """How many micro-batches the program takes at once."""
    ignored: Collection[str] = ()
    """The ids among the inputs that are not read: weights, and inputs of synthetic data."""
    is_synthetic: bool = False
    """Whether nothing need be streamed, so that the anchors' arrays are optional too."""
    used_as_int32: Collection[str] = ()
    """The int64 tensors that the program narrows."""

    @property
    def micro_batches(self) -> int:
        return self.flow.batchesPerStep() * self.accumulation

    def anchor_shape(self, name: str) -> Shape:
        """Returns the shape of an anchor's array, without leading axes of extent 1."""
        period = self._period(name)
        leading = (self.flow.batchesPerStep() // period, self.accumulation) if period else ()
        kept = (extent for extent in (*leading, self.replicas) if extent != 1)
        return _within_limit(f"anchor {name!r}", (*kept, *self.anchors[name].shape))

    def _stream_count(self, name: str) -> int:
        return 1 if name in self.broadcast else self.replicas

    def _for_replicas(self, items: Array) -> Array:
        """Returns one input per stream as an executable takes it: with a replica axis if needed."""
        if self.replicas == 1:
            return items[0, ...]
        return np.broadcast_to(items, (self.replicas, *items.shape[1:]))

    def run(
        self,
        io: PyStepIO | PyStepIOCallback,
        compute: Callable[[list[dict[str, Array]]], Sequence[Mapping[str, Array]]],
    ) -> None:
        """Calls `compute` on each `depth` micro-batches of the inputs, and writes the anchors."""
        read, write = self._array_io(io) if isinstance(io, PyStepIO) else self._callback_io(io)

        def micro_batch(index: int) -> dict[str, Array]:
            return {name: self._for_replicas(read(name, index)) for name in self.inputs}

        starts = range(0, self.micro_batches, self.depth)
        runs = (compute([micro_batch(start + n) for n in range(self.depth)]) for start in starts)
        totals: dict[str, Array] = {}
        for index, results in enumerate(chain.from_iterable(runs)):
            for name in self.anchors:
                value = results[name]
                if period := self._period(name):
                    if (index + 1) % period == 0:
                        write(name, index // period, value)
                    continue
                if index and self.flow.art(name).id() is AnchorReturnTypeId.Sum:
                    value = np.asarray(totals[name] + value)
                totals[name] = value
        for name, value in totals.items():
            write(name, 0, value)

    def _period(self, name: str) -> int | None:
        """Returns the micro-batches between an anchor's values, or None if it has just one."""
        how = self.flow.art(name)
        if how.id() is AnchorReturnTypeId.EveryN:
            return how.rp()
        return 1 if how.id() is AnchorReturnTypeId.All else None

    def _array_io(self, io: PyStepIO) -> tuple[_Reader, _Writer]:
        """Returns a reader and a writer of the user's arrays.

        All arrays are checked first, so that a bad one cannot leave the weights half trained.
        """
        self._check_names(io)
        batches: dict[str, Array] = {}
        for name, spec in self.inputs.items():
            array, streams = (
                self._as_declared_dtype(name, io.inputs[name]),
                self._stream_count(name),
            )
            shape = (self.micro_batches, *([streams] if streams > 1 else []), *spec.shape)
            size = math.prod(spec.shape)
            if not io.checks_sizes and size and array.size and array.size % size == 0:
                array = np.resize(array, _within_limit(f"input {name!r}", shape))
            check_count(f"input {name!r}", array, shape)
            batches[name] = array.reshape(self.micro_batches, streams, *spec.shape)
        for name, array in io.outputs.items():
            spec = Spec(self.anchor_shape(name), self.anchors[name].dtype)
            check_destination(f"anchor {name!r}", array, spec)

        def write(name: str, index: int, value: Array) -> None:
            start = index * value.size
            if name in io.outputs:
                copy_into(name, io.outputs[name].reshape(-1)[start : start + value.size], value)

        return lambda name, index: batches[name][index, ...], write

    def _check_names(self, io: PyStepIO) -> None:
        for name in io.inputs:
            if name in self.unused_inputs:
                warnings.warn(f"no anchor depends on the input {name!r}", stacklevel=5)
            elif name not in self.inputs and name not in self.ignored:
                raise popart_runtime_error(
                    f"The model has no input {name!r}; it takes {list(self.inputs)}"
                )
        if absent := [name for name in self.inputs if name not in io.inputs]:
            raise popart_runtime_error(f"No input tensor {absent[0]!r} provided in PyStepIO")
        absent = [name for name in self.anchors if name not in io.outputs]
        if absent and not self.is_synthetic:
            raise popart_runtime_error(f"No output tensor {absent[0]!r} provided in PyStepIO")
        if extra := [name for name in io.outputs if name not in self.anchors]:
            raise popart_runtime_error(f"The output {extra[0]!r} in PyStepIO is not an anchor")

    def _callback_io(self, io: PyStepIOCallback) -> tuple[_Reader, _Writer]:
        """Returns a reader and a writer that call the user's functions, once for each stream."""

        def item(name: str) -> Array:
            if (given := io.input(name, False)) is None:
                raise popart_runtime_error(f"The input callback gave no data for {name!r}")
            array = self._as_declared_dtype(
                name, np.array(given)
            )  # a copy: the user may refill the buffer
            check_count(f"input {name!r}", array, self.inputs[name].shape)
            io.input_complete(name)
            return array.reshape(self.inputs[name].shape)

        def read(name: str, index: int) -> Array:
            return np.stack([item(name) for _ in range(self._stream_count(name))])

        def write(name: str, index: int, value: Array) -> None:
            for replica in np.split(value.reshape(-1), self.replicas):
                copy_into(
                    f"anchor {name!r}", io.output(name), replica.reshape(self.anchors[name].shape)
                )
                io.output_complete(name)

        return read, write

    def _as_declared_dtype(self, name: str, array: Array) -> Array:
        """Checks the dtype of an input, and returns it. int64 is narrowed for an int32 input."""
        if array.dtype == np.int64 and self.inputs[name].dtype == np.int32:
            return narrowed(f"input {name!r}", array)
        check_dtype(f"tensor {name}", array, self.inputs[name])
        if name in self.used_as_int32:
            narrowed(f"input {name!r}", array)
        return array
