"""Compiles a model on demand, for the shapes of the inputs that it is run on."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import host
from ..dialects.batch import pending_batches
from ..dialects.module import replicas_of
from ..dialects.onnx import InputOp
from ..dialects.onnx.types import dtype_of, shape_of, tensor_of
from ..dialects.traits import InputPort
from ..dialects.weight_store import WeightStore
from ..errors import InvalidInputError
from ..passes.onnx.fix_values import fix_values
from ..passes.onnx.open_defaults import closed_defaults, open_defaults
from ..passes.onnx.support.batch_request import requested_batches
from ..target.dtypes import Array, Shape, kind
from ..utils.collector import collector_paused
from ..utils.memo import RecentCache
from .compiler import compile_module
from .deciding_inputs import deciding_inputs
from .executable.executable import Executable
from .executable.inputs import conform_host
from .options.declarations import Options
from .pipeline.phases import Hook, no_hook, phases_done
from .source import port_names

CACHED_PROGRAMS = 8
"""How many compiled programs a `Specialiser` keeps."""


class Specialiser:
    """Compiles one model for each set of input shapes, and caches the most recent programs.

    It takes over the module, whose weights are freed with it.
    """

    def __init__(self, module: ModuleOp, options: Options, hook: Hook = no_hook) -> None:
        self._module, self._weights = module, WeightStore([module])
        self._options = options
        self._hook = hook
        self._types = {
            op.tensor.data: op.result.type for op in module.ops if isinstance(op, InputOp)
        }
        containers = {name for name, type in self._types.items() if dtype_of(type) is None}
        # Once the host has an input, its shape no longer affects the program.
        on_host = {op.tensor.data for op in module.ops if isinstance(op, host.InputOp)}
        self._tensors = [
            name for name in port_names(module, InputPort) if name not in containers | on_host
        ]
        self._deciding = [] if phases_done(module) else deciding_inputs(module)
        batches = requested_batches(module, options.dims, options.shapes) | pending_batches(module)
        for name in self._types.keys() & batches.keys() - {*self._deciding}:
            shape, dtype = shape_of(self._types[name]) or (), dtype_of(self._types[name])
            self._types[name] = tensor_of((batches[name], *shape[1:]), dtype)
        self._defaults = list(closed_defaults(module))
        self._opened: tuple[list[str], Specialiser] | None = None
        """The defaults that were last fed, and the specialiser in which they are inputs."""
        self._programs = RecentCache[Executable](CACHED_PROGRAMS)

    def executable_for(self, inputs: Mapping[str, Any]) -> Executable:
        """The program for the shapes of these inputs, and the values of those that decide a shape.

        The deciding inputs are fixed, as by the option `values`: a run refuses other values.
        """
        if (opened := self._with_defaults_opened(inputs)) is not self:
            return opened.executable_for(inputs)
        shapes, values = self.settled_by(inputs)
        key = (*shapes.items(), *((name, _cache_key(array)) for name, array in values.items()))
        return self._programs.get(key, lambda: self._compile(shapes, values))

    def settled_by(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Shape], dict[str, Array]]:
        """The shapes of these inputs, and the values of those that decide a shape."""
        if (opened := self._with_defaults_opened(inputs)) is not self:
            return opened.settled_by(inputs)
        given = {n: self._replica_tensor(n, inputs) for n in self._tensors if n in inputs}
        shapes = {name: array.shape for name, array in given.items()}
        return shapes, {name: given[name] for name in self._deciding if name in given}

    def _with_defaults_opened(self, inputs: Mapping[str, Any]) -> "Specialiser":
        """The specialiser in which each of `inputs` is an input, and not a weight."""
        if not (fed := [name for name in self._defaults if name in inputs]):
            return self
        if self._opened is None or self._opened[0] != fed:
            open_defaults(module := self._module.clone(), fed)
            self._opened = fed, Specialiser(module, self._options, self._hook)
        return self._opened[1]

    def _replica_tensor(self, name: str, inputs: Mapping[str, Any]) -> Array:
        """The input `name` as one replica receives it, without the replicas' axis."""
        value = inputs[name]
        if replicas_of(self._module) > 1:
            if not (slices := np.asarray(value)).shape or not len(slices):
                raise InvalidInputError(f"input {name!r} needs a first axis for the replicas")
            value = slices[0, ...]
            if name in self._deciding and (slices != value).any():
                raise InvalidInputError(
                    f"input {name!r} decides a shape, so replicas must share it"
                )
        if name in self._types:
            return conform_host(name, value, self._types[name])
        return np.asarray(value)

    @collector_paused()
    def _compile(self, shapes: dict[str, Shape], values: Mapping[str, Array]) -> Executable:
        """Compiles a copy of the module for `shapes`, with `values` in place of those inputs."""
        fix_values(module := self._module.clone(), values)
        options = replace(self._options, shapes=shapes | dict(self._options.shapes))
        return compile_module(module, options, self._hook)


def _cache_key(array: Array) -> Hashable:
    return tuple(array.flat) if kind(array.dtype) == "s" else array.tobytes()
