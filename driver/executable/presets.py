"""Fixes inputs at compile time, opens defaults to be fed, and settles both when a program runs."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.rewriter import Rewriter

from ...dialects import host, onnx
from ...dialects.dense import Blob
from ...dialects.module import Node
from ...dialects.onnx.types import dtype_of, shape_of
from ...dialects.ports import PortInfo, ports_of, record_ports
from ...dialects.presets import Preset, presets_of
from ...dialects.state import state_of
from ...dialects.traits import InputPort
from ...errors import InvalidInputError
from ...target.dtypes import Array, Shape, kind
from ...utils.files import as_path
from ..files.numpy_files import parse_numpy, read_data
from ..options.declarations import DECLARATIONS
from .inputs import conform_host, conform_value


def input_types(module: ModuleOp) -> dict[str, Attribute]:
    """The type of each input that may be fed, presets too, in the model's order.

    The module may be in any dialect. An input that the host reads has its ONNX type.
    """
    presets = presets_of(module)
    ports = {name: op.results[0].type for name, op in InputPort.find_all(module)}
    types = [(name, t.held if isinstance(t, host.ValueType) else t) for name, t in ports.items()]
    fixed = ((p.position, name) for name, p in presets.items() if p.position is not None)
    for position, name in sorted(fixed):
        types.insert(position, (name, presets[name].type))
    return dict(types) | {name: p.type for name, p in presets.items() if name not in ports}


def _defaults(module: ModuleOp) -> dict[str, onnx.ParameterOp]:
    """The initializers that are the defaults of inputs, and have not been opened or folded."""
    presets = presets_of(module)
    weights = (op for op in module.ops if isinstance(op, onnx.ParameterOp))
    return {op.tensor.data: op for op in weights if op.tensor.data in presets}


def closed_defaults(module: ModuleOp) -> list[str]:
    """The names that `open_defaults` can open."""
    return list(_defaults(module))


def open_defaults(module: ModuleOp, names: Collection[str]) -> None:
    """Makes an input of each default among `names`, in place of its initializer."""
    presets, opened = presets_of(module), dict[str, PortInfo]()
    for name, weight in _defaults(module).items():
        if name in names:
            preset = presets[name]
            opened[name] = PortInfo(
                "preset", type=preset.type, dims=preset.dims, value=weight.value
            )
            type = weight.result.type if preset.type == onnx.UNKNOWN else preset.type
            input = onnx.InputOp.make((), [type], tensor=name, dims=preset.dims or None)
            input.location = Node(name, "Input").location()
            Rewriter.replace_op(weight, input)
    record_ports(module, opened)


def fix_values(module: ModuleOp, values: Mapping[str, Any]) -> None:
    """Replaces the inputs named in `values` by constants, after checking each value."""
    if not values:
        return
    open_defaults(module, values)
    inputs = {op.tensor.data: op for op in module.ops if isinstance(op, onnx.InputOp)}
    order, ports = list(input_types(module)), ports_of(module)
    for name, given in values.items():
        try:
            if name not in inputs:
                has = ", ".join(map(repr, [*inputs, *_defaults(module)])) or "none"
                raise InvalidInputError(f"the model has no input {name!r}; it has {has}")
            input = inputs[name]
            value = _fixed_value(name, given, input.result.type)
        except InvalidInputError as error:
            raise InvalidInputError(f"{DECLARATIONS['values']}: {error}") from None
        dims = input.dims.data if input.dims else ()
        constant = onnx.ConstantOp.of(value)
        port = ports[name] if name in state_of(module) else PortInfo("preset")
        ports[name] = replace(
            port,
            type=input.result.type,
            dims=dims,
            value=constant.value,
            position=order.index(name),
        )
        constant.location = input.location
        Rewriter.replace_op(input, constant)
    record_ports(module, ports)


def _fixed_value(name: str, given: Any, type: Attribute) -> Array:
    if (dtype := dtype_of(type)) is None:
        raise InvalidInputError(f"input {name!r} is a {type}, and only a tensor can be fixed")
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.endswith(".npy")):
        path = as_path(cast(Any, given))
        if isinstance(given := parse_numpy(read_data(path), path), list):
            raise InvalidInputError(f"{path} is an archive, not one array")
    if isinstance(given, str) and kind(dtype) != "s":
        raise InvalidInputError(
            f"input {name!r} must be {dtype}, and {given!r} is text: "
            "give something like true, 0.5, [1,2,3] or FILE.npy"
        )
    return _conform_preset(name, given, type).copy()


def _conform_preset(name: str, given: Any, type: Attribute) -> Array:
    """`given` as a tensor of `type`. A scalar stands for a tensor that has just one element."""
    shape = shape_of(type) or ()
    if set(shape) == {1} and (np.isscalar(given) or getattr(given, "shape", None) == ()):
        given = np.reshape(given, shape)
    return conform_value(f"input {name!r}", given, type)


def without_fixed(
    given: Mapping[str, Any], presets: Mapping[str, Preset], replica_axis: Shape
) -> dict[str, Any]:
    """The `given` inputs less the fixed ones. Raises if one of those is given another value."""
    rest = dict(given)
    for name, preset in presets.items():
        if preset.is_fixed and name in rest and preset.value is not None:
            if replica_axis:
                fed = conform_host(name, rest.pop(name), preset.type, replica_axis)
            else:
                fed = [_conform_preset(name, rest.pop(name), preset.type)]
            if not all(_is_equal(each, preset.value) for each in fed):
                shown = np.array2string(preset.value, threshold=8, separator=", ")
                raise InvalidInputError(
                    f"input {name!r} was fixed at {shown} by {DECLARATIONS['values']} or because "
                    "it decides a shape, and is given another value: leave it out, or compile again"
                )
    return rest


def _is_equal(first: Array, second: Array) -> bool:
    if kind(first.dtype) == "s":
        return np.array_equal(first, second)
    return Blob.of(first) == Blob.of(second)  # by their bytes, so that NaN is NaN


def preset_values(presets: Mapping[str, Preset], replica_axis: Shape) -> dict[str, Array]:
    """The value of each fixed input and opened default, as a run would be given it."""
    values = {name: preset.value for name, preset in presets.items() if preset.value is not None}
    return {name: np.broadcast_to(x, (*replica_axis, *x.shape)) for name, x in values.items()}
