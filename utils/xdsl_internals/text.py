"""What the parsers and the importers need of xDSL's private API."""

# pyright: reportPrivateUsage=false

from xdsl.dialects.builtin import NameLoc, NoneAttr, StringAttr
from xdsl.ir import SSAValue
from xdsl.parser import AttrParser, Parser
from xdsl.utils.lexer import Input


def name_location(name: str, inner: NameLoc | NoneAttr) -> NameLoc:
    """`loc(name(inner))`, without xDSL's slow check of the parameters' types."""
    location = object.__new__(NameLoc)
    vars(location).update(desc=StringAttr(name), location=inner)
    return location


def input_of(parser: AttrParser) -> Input:
    """The text that `parser` reads, with the name of its file."""
    return parser.lexer.input


def next_character(parser: AttrParser) -> str | None:
    """The first character of the next token, which stays unread."""
    return input_of(parser).at(parser.pos)


def rewind(parser: AttrParser, position: int) -> None:
    """Makes `parser` go on from an earlier `parser.pos`."""
    parser._resume_from(position)


def defined_values(parser: Parser, name: str) -> tuple[SSAValue, ...]:
    """The values that `%name` stands for so far."""
    return parser.ssa_values.get(name, ())
