"""The `onnx-fix-values` pass."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import onnx
from ...dialects.onnx.types import dtype_of
from ...dialects.ports import PortInfo, ports_of, record_ports
from ...dialects.presets import input_types
from ...dialects.state import state_of
from ...errors import InvalidInputError
from ...evaluator.conform import conform_preset
from ...target.dtypes import Array, kind
from .open_defaults import closed_defaults, open_defaults


@dataclass(frozen=True)
class OnnxFixValues(ModulePass):
    """Replaces some inputs by constants, and records them as presets.

    Each of `values` is NAME=JSON, as in `"axes=[0,1]"`. A model is loaded with this pass for the
    option `values`, which also takes arrays.
    """

    name = "onnx-fix-values"

    values: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entries = (entry.partition("=") for entry in self.values)
        try:
            values = {name: json.loads(text) for name, _, text in entries}
        except json.JSONDecodeError as error:
            raise InvalidInputError(f"{self.name}: {error.doc!r} is no JSON value") from None
        fix_values(op, values)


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
                has = ", ".join(map(repr, [*inputs, *closed_defaults(module)])) or "none"
                raise InvalidInputError(f"the model has no input {name!r}; it has {has}")
            input = inputs[name]
            value = _fixed_value(name, given, input.result.type)
        except InvalidInputError as error:
            raise InvalidInputError(f"values (--value): {error}") from None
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
    if isinstance(given, str) and kind(dtype) != "s":
        raise InvalidInputError(
            f"input {name!r} must be {dtype}, and {given!r} is text: "
            "give something like true, 0.5, [1,2,3] or FILE.npy"
        )
    return conform_preset(name, given, type).copy()
