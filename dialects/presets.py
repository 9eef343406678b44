"""The inputs of a module that a run need not be given."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from ..target.dtypes import Array
from .ports import ports_of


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
