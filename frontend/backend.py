"""ipuc behind ONNX's standard backend interface, `onnx.backend`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ..dialects.module import replicas_of
from ..dialects.presets import input_types, presets_of
from ..dialects.traits import OutputPort
from ..driver.compatibility import check_compatible
from ..driver.executable.executable import Executable
from ..driver.executable.inputs import check_names
from ..driver.importers import Source
from ..driver.options.declarations import Options
from ..driver.source import load_module, port_names
from ..driver.specialiser import Specialiser
from ..errors import Error, InvalidInputError
from ..evaluator.values import as_tensor
from ..runtime.mpi import job_for
from ..target.dtypes import kind

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_DEVICES = ("CPU", "IPU")
_RUNNER_KEYWORDS = ("rtol", "atol")
"""ONNX's test runner hands a case's tolerances on to `prepare`."""


class BackendRep(base.BackendRep):
    """A prepared model. It compiles on its first run, and again for each new set of shapes."""

    def __init__(self, model: Source, checked: bool = False, **options: Any) -> None:
        settings = Options.of(options)
        module = load_module(model, settings)
        self._checked, self._replicas = checked, replicas_of(module)
        self._inputs, self._presets = list(input_types(module)), presets_of(module)
        self._outputs = port_names(module, OutputPort)
        if isinstance(model, onnx.ModelProto):  # A graph may list one output twice.
            listed = [output.name for output in model.graph.output]
            self._outputs = listed + [name for name in self._outputs if name not in listed]
        self._results: Any = base.namedtupledict("Outputs", self._outputs)
        self._specialiser = Specialiser(module, settings)

    def run(self, inputs: Any, checked: bool | None = None, **kwargs: Any) -> tuple[Any, ...]:
        """Runs the model, and returns its outputs as a tuple that names also index.

        `inputs` is a list, a dict or a single array.
        """
        if kwargs:
            raise InvalidInputError(f"run takes no {min(kwargs)!r}: give options to prepare")
        with job_for(self._replicas).together("compiling a model"):
            named = self._named(inputs)
            executable = self._specialiser.executable_for(named)
        results = executable.run(named, self._checked if checked is None else checked)
        return self._results(*(results[name] for name in self._outputs))

    def executable(self, inputs: Any) -> Executable:
        """Returns the program that `run` uses for these inputs, with its report and its IR."""
        return self._specialiser.executable_for(self._named(inputs))

    def _named(self, inputs: Any) -> dict[str, Any]:
        """Returns the inputs as a dict. A list may hold the fixed inputs, or leave them all out."""
        names = [name for name in self._inputs if name not in self._presets]
        if isinstance(inputs, list | tuple) and len(names) < len(cast(Sequence[Any], inputs)):
            defaults = {name for name, preset in self._presets.items() if not preset.is_fixed}
            names = [name for name in self._inputs if name not in defaults]
        return _by_name(inputs, names, self._presets)


class Backend(base.Backend):
    """ONNX's backend for the simulated IPU.

    Its methods take the options of `ipuc.compile`, and `checked`, as keywords.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is "CPU" or "IPU". Both mean the simulated IPU."""
        return device.partition(":")[0] in _DEVICES

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Returns the model ready to run, with its options checked. The first run compiles it."""
        if not cls.supports_device(device):
            raise InvalidInputError(f"there is no device {device!r}; use {' or '.join(_DEVICES)}")
        return BackendRep(model, **{k: v for k, v in kwargs.items() if k not in _RUNNER_KEYWORDS})

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model is well formed, and each of its nodes has a place to run.

        Whether it fits the tiles, and suits the shapes that it will be given, shows when it runs.
        """
        if not cls.supports_device(device):
            return False
        given = {k: v for k, v in kwargs.items() if k not in (*_RUNNER_KEYWORDS, "checked")}
        try:
            options = Options.of(given)
            check_compatible(load_module(model, options), options)
        except Error:
            return False
        return True

    @classmethod
    def run_model(
        cls, model: Source, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Compiles the model and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the newest opset or in `opset_version`. Output types are inferred."""
        named = _by_name(inputs, [name for name in node.input if name])
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(name, value)) for name, value in named.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", None) or _newest_opset(node.domain)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(model, named, device, **kwargs)


def _by_name(inputs: Any, names: Sequence[str], optional: Collection[str] = ()) -> dict[str, Any]:
    """Returns the inputs as a dict, given a dict, a list in the order of `names`, or one array."""
    if isinstance(inputs, Mapping):
        named = dict(cast(Mapping[str, Any], inputs))
        check_names(named, names, optional=optional)
        return named
    values = cast(Sequence[Any], inputs if isinstance(inputs, list | tuple) else [inputs])
    if len(values) != len(names):
        raise InvalidInputError(f"the inputs are {list(names)}, but {len(values)} are given")
    return dict(zip(names, values, strict=True))


def _type_of(name: str, value: Any) -> onnx.TypeProto:
    """Returns the ONNX type of an input, without a shape. A list of arrays is a sequence."""
    items = cast(list[Any], value) if isinstance(value, list) else []
    if items and isinstance(items[0], np.ndarray):
        return helper.make_sequence_type_proto(_type_of(name, items[0]))
    try:
        dtype = as_tensor(value).dtype
        element = helper.np_dtype_to_tensor_dtype(np.dtype(object) if kind(dtype) == "s" else dtype)
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInputError(f"input {name!r} is no ONNX tensor: {error}") from None
    return helper.make_tensor_type_proto(element, None)


def _newest_opset(domain: str) -> int:
    schemas: Sequence[Any] = onnx.defs.get_all_schemas()
    domain = "" if domain == "ai.onnx" else domain
    return max((schema.since_version for schema in schemas if schema.domain == domain), default=1)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
