"""Builds the record of ports from what earlier releases had: lists of names, and prefixes."""

from dataclasses import replace

from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ....dialects.attributes import Int, Text, Texts
from ....dialects.dense import Dense
from ....dialects.ports import PORTS, Mark, PortInfo, mark_ports, record_ports
from ....errors import InvalidInputError
from .locations import read_old_locations

_OPTIMIZER, _GRADIENT = "Optimizer___", "Gradient___"
_LISTS: dict[str, Mark] = {
    "ipu.untrained": "untrained",
    "ipu.known_weights": "known",
    "ipu.possible_buffers": "maybe_buffer",
    "ipu.undone": "undone",
    "ipu.narrowed_state": "narrowed",
    "ipu.read_in_float16": "read_in_float16",
    "ipu.batched_inputs": "rebatched",
}
_OF_WEIGHTS: tuple[Mark, ...] = "untrained", "known", "maybe_buffer"


def record_old_ports(module: ModuleOp) -> None:
    """Replaces the lists by the record, and gives the optimizer's tensors their roles."""
    if PORTS in module.attributes:
        return
    ports = _by_prefix(module)
    for name in _take(module, "ipu.unreached"):
        ports[_GRADIENT + name] = PortInfo("gradient", of=name, marks=frozenset(["unreached"]))
    rows = module.attributes.pop("ipu.presets", ArrayAttr[Attribute](()))
    ports.update(map(_preset, rows.data if isa(rows, ArrayAttr[Attribute]) else [rows]))
    for name, output in _pairs(module, "ipu.state", "ipu.state_outputs"):
        ports[name] = replace(ports.get(name, PortInfo("state")), role="state", next=output or None)
    # The lists went on naming a weight that was a default, and had become an input.
    inputs = {name for name, port in ports.items() if port.role != "weight"}
    for other, name in _pairs(module, "ipu.tied", "ipu.tied_to"):
        if name not in inputs:
            port = ports.get(name, PortInfo("weight"))
            ports[name] = replace(port, tied=(*port.tied, other))
    record_ports(module, ports)
    for key, mark in _LISTS.items():
        if names := set(_take(module, key)):
            mark_ports(module, mark, names - inputs if mark in _OF_WEIGHTS else names)
    read_old_locations(module)


def _take(module: ModuleOp, key: str) -> tuple[str, ...]:
    names = module.attributes.pop(key, None)
    return names.data if isinstance(names, Texts) else ()


def _pairs(module: ModuleOp, first: str, second: str) -> list[tuple[str, str]]:
    return list(zip(_take(module, first), _take(module, second), strict=False))


def _names(module: ModuleOp, *kinds: str) -> list[str]:
    names = (op.properties.get("tensor") for op in module.ops if op.name in kinds)
    return [name.data for name in names if isinstance(name, Text)]


def _by_prefix(module: ModuleOp) -> dict[str, PortInfo]:
    """The gradients and the optimizer's state. Without signs of training, a prefix is chance."""
    held = dict.fromkeys(_names(module, "ipu.parameter", "vertex.parameter"))
    is_differentiated = "ipu.has_backward_pass" in module.attributes
    has_step = {_OPTIMIZER + "steps", _OPTIMIZER + "learning_rate"} <= held.keys()
    ports: dict[str, PortInfo] = {}
    for name in _names(module, "ipu.output", "vertex.output"):
        if (of := name.removeprefix(_GRADIENT)) != name and (is_differentiated or of in held):
            ports[name] = PortInfo("gradient", of=of)
    for name in held:
        is_scale = name == _OPTIMIZER + "loss_scaling" and (is_differentiated or bool(ports))
        if is_scale or (has_step and name.startswith(_OPTIMIZER)):
            weight = name.removeprefix(_OPTIMIZER).partition("___")[2]
            ports[name] = PortInfo("optimizer_state", of=weight or None)
    return ports


def _preset(row: Attribute) -> tuple[str, PortInfo]:
    match row.data if isa(row, ArrayAttr[Attribute]) else ():
        case Text() as name, type, Texts() as dims:
            return name.data, PortInfo("weight", type=type, dims=dims.data)
        case Text() as name, type, Texts() as dims, Dense() as value:
            return name.data, PortInfo("preset", type=type, dims=dims.data, value=value)
        case Text() as name, type, Texts() as dims, Dense() as value, Int() as position:
            port = PortInfo("preset", type=type, dims=dims.data, value=value)
            return name.data, replace(port, position=position.data)
        case _:
            raise InvalidInputError(f"ipu.presets holds {row}, which does not describe an input")
