"""Attributes that hold plain Python data, in `.data`."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, ClassVar, Self, TypeVar

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..target import Target
from ..target.dtypes import DType
from ..utils.nominal import NominalMeta
from .literals import format_literal, from_literal, parse_literal, to_literal

_T = TypeVar("_T")
_Attr = TypeVar("_Attr")


class PlainAttr(Data[_T], metaclass=NominalMeta):
    """An attribute that holds data of the type `HOLDS`, and prints in an op as a bare literal."""

    HOLDS: ClassVar[Any]

    @classmethod
    def of(cls, value: Any) -> Self:
        """Returns the attribute for a Python value. Raises ValueError if it has the wrong type."""
        return cls(from_literal(value, cls.HOLDS))

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> _T:
        """Parses the data alone, without the attribute's name and angle brackets."""
        start = parser.pos
        try:
            return cls.of(parse_literal(parser)).data
        except ValueError as error:
            parser.raise_error(str(error), start)

    def format_bare(self) -> str:
        """Returns the text that `parse_bare` reads."""
        return format_literal(to_literal(self.data))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _T:
        with parser.in_angle_brackets():
            return cls.parse_bare(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.format_bare()}>")


class _SharedAttr(PlainAttr[_T]):
    """An attribute of which a model has a few values many times. Each is made once."""

    @classmethod
    def of(cls, value: Any) -> Self:
        return _shared(cls, from_literal(value, cls.HOLDS))


@lru_cache(maxsize=4096)
def _shared(cls: Callable[[Any], _Attr], data: Hashable) -> _Attr:
    return cls(data)


@irdl_attr_definition
class Flag(_SharedAttr[bool]):
    name = "ipu.flag"
    HOLDS = bool


@irdl_attr_definition
class Int(_SharedAttr[int]):
    name = "ipu.int"
    HOLDS = int


@irdl_attr_definition
class Ints(_SharedAttr[tuple[int, ...]]):
    name = "ipu.ints"
    HOLDS = tuple[int, ...]


class _FloatsAttr(PlainAttr[_T]):
    """An attribute of floats that compares by their text: -0.0 is not 0.0, and NaN is NaN."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self.data))


@irdl_attr_definition
class Real(_FloatsAttr[float]):
    name = "ipu.real"
    HOLDS = float


@irdl_attr_definition
class Reals(_FloatsAttr[tuple[float, ...]]):
    name = "ipu.reals"
    HOLDS = tuple[float, ...]


@irdl_attr_definition
class Text(PlainAttr[str]):
    name = "ipu.text"
    HOLDS = str


@irdl_attr_definition
class Texts(PlainAttr[tuple[str, ...]]):
    name = "ipu.texts"
    HOLDS = tuple[str, ...]


@irdl_attr_definition
class TargetAttr(PlainAttr[Target]):
    """The chip that a module is compiled for. Fields that are left out are the mk2's."""

    name = "ipu.target"
    HOLDS = Target


@irdl_attr_definition
class DTypeAttr(PlainAttr[DType]):
    name = "ipu.dtype"
    HOLDS = DType


PLAIN_ATTRIBUTES = (Flag, Int, Ints, Real, Reals, Text, Texts, TargetAttr, DTypeAttr)
