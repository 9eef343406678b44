"""The inputs of a module that a run need not be given."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from ..target.dtypes import Array
from . import host
from .ports import ports_of
from .traits import InputPort


class Preset(NamedTuple):
    """An input of the model that has a value already.

    It is fixed by the option `values`, or has an initializer as its default. A default is a weight
    like any other until it is opened, which makes it an input of the program.
    """

    type: Attribute
    """The type that the model declares."""
    dims: tuple[str, ...]
    """The name of each dimension, or nothing if none has one."""
    value: Array | None = None
    """The fixed value, or an opened default. None for a default that is still a weight."""
    position: int | None = None
    """Where a fixed input stood among the inputs. None for a default."""

    @property
    def is_fixed(self) -> bool:
        return self.position is not None


def presets_of(module: ModuleOp) -> dict[str, Preset]:
    """Returns the presets that the module records, by the input's name."""
    return {
        name: Preset(x.type, x.dims, None if x.value is None else x.value.array, x.position)
        for name, x in ports_of(module).items()
        if x.type is not None
    }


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
