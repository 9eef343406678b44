"""The syntax of variables, pieces and codelets."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple, Self

from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ...codelets import CODELETS, Codelet
from ...codelets.combiners import Combiner
from ...target.dtypes import BY_POPLAR_NAME, ELEMENTS, DType, Shape
from ...utils.nominal import NominalMeta
from ...utils.xdsl_internals import next_character
from ..attributes import Ints, PlainAttr
from ..literals import field_types, format_literal, from_literal, parse_literal, quote, to_literal
from ..types import parse_spec
from ..views import VIEWS, Chain, View
from .layout import Axis, Layout


def _format_axis(axis: Axis, extent: int) -> str:
    if axis.grid is None:
        text = "whole" if axis.block == extent else f"whole block {axis.block}"
    elif axis.step == axis.block:
        text = f"g{axis.grid}:{axis.block}"
    else:
        text = f"g{axis.grid} step {axis.step} block {axis.block}"
    return f"partial {text}" if axis.partial else text


def _parse_axis(parser: AttrParser) -> Axis:
    """Parses one axis of a layout. A whole axis without padding gets a block of -1, for now."""
    partial = parser.parse_optional_keyword("partial") is not None
    if parser.parse_optional_keyword("whole"):
        block = parser.parse_integer() if parser.parse_optional_keyword("block") else -1
        return Axis(None, block, block, partial)
    if not (grid := re.fullmatch(r"g(\d+)", parser.parse_optional_identifier() or "")):
        parser.raise_error("expected `whole` or a grid axis such as g0")
    if parser.parse_optional_punctuation(":"):
        step = block = parser.parse_integer()
    else:
        parser.parse_keyword("step")
        step = parser.parse_integer()
        parser.parse_keyword("block")
        block = parser.parse_integer()
    return Axis(int(grid[1]), step, block, partial)


@irdl_attr_definition
class VariableType(Data[Layout], TypeAttribute, metaclass=NominalMeta):
    """The type of a variable in tile memory, which holds its `Layout`.

    It prints as `!vertex.var<4x30xf32, [partial g1:1, g0 step 6 block 8] of add, grid [5, 4] from
    0>`. `on [0, 3]` in place of `from 0` lists the tiles.
    """

    name = "vertex.var"

    def print_parameter(self, printer: Printer) -> None:
        layout = self.data
        axes = ", ".join(map(_format_axis, layout.axes, layout.shape))
        combiner = f" of {layout.combiner}" if layout.combiner else ""
        tiles = (
            f"{'from' if isinstance(layout.tiles, int) else 'on'} {format_literal(layout.tiles)}"
        )
        grid = format_literal(layout.grid)
        printer.print_string(f"<{layout.spec}, [{axes}]{combiner}, grid {grid} {tiles}>")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Layout:
        start = parser.pos
        with parser.in_angle_brackets():
            shape, dtype = parse_spec(parser)
            parser.parse_punctuation(",")
            axes = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: _parse_axis(parser)
            )
            combiner = parser.parse_identifier() if parser.parse_optional_keyword("of") else None
            parser.parse_punctuation(",")
            parser.parse_keyword("grid")
            grid = Ints.parse_bare(parser)
            listed = parser.parse_keyword_in(("from", "on")) == "on"
            tiles = Ints.parse_bare(parser) if listed else parser.parse_integer()
        for number, (axis, extent) in enumerate(zip(axes, shape, strict=False)):
            if axis.grid is None and axis.block < 0:
                axes[number] = axis._replace(step=extent, block=extent)
        try:
            layout = Layout(
                shape, dtype, tuple(axes), grid, tiles, from_literal(combiner, Combiner | None)
            )
            layout.verify()
        except (ValueError, VerifyException) as error:
            parser.raise_error(str(error), start)
        return layout


def layout_of(value: SSAValue | Attribute) -> Layout:
    """Returns the layout of a variable or of its type. Raises VerifyException for anything else."""
    type: Any = getattr(value, "type", value)
    if not isinstance(type, VariableType):
        raise VerifyException(f"expected a variable, not {type}")
    return type.data


@irdl_attr_definition
class ViewsAttr(PlainAttr[Chain]):
    """A chain of views, each with its fields: `[reshape [2, 3], slice [0, 0] [2, 2] [1, 1]]`."""

    name = "vertex.views"

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(tuple(value))

    def format_bare(self) -> str:
        views = (" ".join((v.NAME, *map(format_literal, vars(v).values()))) for v in self.data)
        return f"[{', '.join(views)}]"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Chain:
        def view() -> View:
            kind = VIEWS[parser.parse_keyword_in(VIEWS)]
            return kind(*(Ints.parse_bare(parser) for _ in fields(kind)))

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, view))


class Piece(NamedTuple):
    """A view of a source, and where it lands: element i goes to `offset + i * stride`."""

    views: Chain = ()
    offset: Shape = ()
    """Where the first element lands along each axis. Empty means zeros."""
    strides: Shape = ()
    """How far apart the elements land along each axis. Empty means ones."""

    def ranges(self, shape: Shape) -> tuple[range, ...]:
        """The positions along each axis, for a viewed source of `shape`."""
        offset, strides = self.offset or (0,) * len(shape), self.strides or (1,) * len(shape)
        axes = zip(offset, shape, strides, strict=True)
        return tuple(range(start, start + extent * step, step) for start, extent, step in axes)

    def format(self) -> str:
        text = ViewsAttr(self.views).format_bare() if self.views else ""
        text += f" at {format_literal(self.offset)}" if self.offset else ""
        return text + (f" stride {format_literal(self.strides)}" if self.strides else "")

    @classmethod
    def parse(cls, parser: AttrParser) -> "Piece":
        views = ViewsAttr.parse_bare(parser) if next_character(parser) == "[" else ()
        offset = Ints.parse_bare(parser) if parser.parse_optional_keyword("at") else ()
        strides = Ints.parse_bare(parser) if parser.parse_optional_keyword("stride") else ()
        return cls(views, offset, strides)


@irdl_attr_definition
class PiecesAttr(PlainAttr[tuple[Piece, ...]]):
    """A `Piece` for each source of an exchange or a send."""

    name = "vertex.pieces"

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(tuple(value))

    def format_bare(self) -> str:
        return "[" + ", ".join(f"({piece.format()})" for piece in self.data) + "]"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[Piece, ...]:
        def piece() -> Piece:
            with parser.in_parens():
                return Piece.parse(parser)

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, piece))


def vertex_name(codelet: Codelet) -> str:
    """Returns a codelet's name with its template arguments: `popops::Map<add,float>`."""

    def spell(value: Any) -> str:
        return str(value if isinstance(value, str | int) else ELEMENTS[value].poplar_name).lower()

    arguments = ",".join(spell(getattr(codelet, name)) for name in codelet.TEMPLATE)
    return f"{codelet.NAME}<{arguments}>" if arguments else codelet.NAME


def make_codelet(name: str, attributes: Mapping[str, Any]) -> Codelet:
    """Returns the codelet with this `vertex_name` and these attributes, or raises ValueError."""
    base, _, template = name.removesuffix(">").partition("<")
    if (kind := CODELETS.get(base)) is None:
        raise ValueError(f"there is no codelet {base!r}")
    arguments = template.split(",") if template else []
    if len(arguments) != len(kind.TEMPLATE):
        raise ValueError(f"{base} takes the template arguments <{','.join(kind.TEMPLATE)}>")
    values = dict(attributes)
    for field, text in zip(kind.TEMPLATE, arguments, strict=True):
        holds = field_types(kind)[field]
        known: Mapping[Any, Any] = (
            BY_POPLAR_NAME if holds == DType else {"true": True, "false": False}
        )
        values[field] = int(text) if holds is int else known.get(text, text)
    return from_literal(values, kind)


def codelet_attributes(codelet: Codelet) -> dict[str, Any]:
    """Returns the fields of a codelet that are not template arguments, as plain data."""
    return {name: v for name, v in to_literal(codelet).items() if name not in codelet.TEMPLATE}


@irdl_attr_definition
class CodeletAttr(PlainAttr[Codelet]):
    """A codelet, printed as `"popops::Reduce<add,float,float>" {axes = [-1]}`."""

    name = "vertex.codelet"

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(value)

    def format_bare(self) -> str:
        attributes = codelet_attributes(self.data)
        name = quote(vertex_name(self.data))
        return f"{name} {format_literal(attributes)}" if attributes else name

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Codelet:
        start, name = parser.pos, parser.parse_str_literal()
        attributes: Any = parse_literal(parser) if next_character(parser) == "{" else {}
        try:
            return make_codelet(name, attributes)
        except ValueError as error:
            parser.raise_error(str(error), start)


@irdl_attr_definition
class NodesAttr(PlainAttr[tuple[tuple[str, ...], ...]]):
    """Nodes of the model, each as its name, its op and its scope."""

    name = "vertex.nodes"
    HOLDS = tuple[tuple[str, ...], ...]
