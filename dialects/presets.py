"""What a module records about the inputs that a run need not be given."""

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ..errors import InvalidInputError
from ..target.dtypes import Array
from .attributes import Int, Text, Texts
from .dense import Dense

_PRESETS = "ipu.presets"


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


def record_presets(module: ModuleOp, presets: Mapping[str, Preset]) -> None:
    """Adds `presets` to those of the module, in place of any of the same names."""
    rows: list[Attribute] = []
    for name, (type, dims, value, position) in (presets_of(module) | dict(presets)).items():
        row = [Text(name), type, Texts(dims)]
        row += [] if value is None else [Dense.of(value)]
        row += [] if position is None else [Int(position)]
        rows.append(ArrayAttr(row))
    if rows:
        module.attributes[_PRESETS] = ArrayAttr(rows)


def presets_of(module: ModuleOp) -> dict[str, Preset]:
    """Returns the presets that the module records, by the input's name."""
    rows = module.attributes.get(_PRESETS, ArrayAttr[Attribute](()))
    return dict(map(_read_row, rows.data if isa(rows, ArrayAttr[Attribute]) else [rows]))


def _read_row(row: Attribute) -> tuple[str, Preset]:
    match row.data if isa(row, ArrayAttr[Attribute]) else ():
        case Text() as name, type, Texts() as dims:
            return name.data, Preset(type, dims.data)
        case Text() as name, type, Texts() as dims, Dense() as value:
            return name.data, Preset(type, dims.data, value.array)
        case Text() as name, type, Texts() as dims, Dense() as value, Int() as position:
            return name.data, Preset(type, dims.data, value.array, position.data)
        case _:
            raise InvalidInputError(f"{_PRESETS} holds {row}, which does not describe an input")
