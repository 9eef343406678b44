"""Modules from and to text, with their side files."""

import io
import os
import re
from pathlib import Path
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import BytesAttr, LocationAttr, ModuleOp, StringAttr, UnknownLoc
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.syntax_printer import SyntaxPrinter
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Location

from ...dialects import side_file
from ...dialects.literals import parse_optional_text
from ...dialects.positions import error_at, set_position
from ...errors import Diagnostic, InvalidInputError
from ...utils.xdsl_internals import input_of, rewind
from ..pipeline.registry import new_context
from .migration import STORED_OPS, migrate
from .side_file import large_blobs

_ALIAS = re.compile(r"#[\w$.-]+")
_LOCATION_ALIAS = re.compile(rf"^[ \t]*({_ALIAS.pattern})\s*=\s*loc\b", re.MULTILINE)


class IrSyntaxError(InvalidInputError):
    """Text that does not parse as IR."""


class _Parser(Parser):
    """xDSL's parser, which also notes each op's position, and looks ahead for aliases."""

    def __init__(self, context: Context, text: str, name: str) -> None:
        super().__init__(context, text, name)
        self._line, self._counted = 1, 0
        self._definitions = {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(text)}
        self._locations: dict[str, LocationAttr] = {}

    def _get_op_by_name(self, name: str) -> type[Operation]:
        return STORED_OPS.get(name) or super()._get_op_by_name(name)

    def parse_optional_str_literal(self) -> str | None:
        return parse_optional_text(self)

    def parse_operation(self) -> Operation:
        source = input_of(self)
        self._line += source.content.count("\n", self._counted, self.pos)
        self._counted = self.pos
        column = self.pos - source.content.rfind("\n", 0, self.pos)
        position = Location(source.name, self._line, column)
        try:
            op = super().parse_operation()
        except DiagnosticException as error:
            raise error_at(position, InvalidInputError, str(error)) from None
        set_position(op, position)
        return op

    def _parse_location(self) -> LocationAttr:
        """Parses what `loc(...)` holds. MLIR defines the aliases of locations at the file's end."""
        if (alias := _ALIAS.match(input_of(self).content, self.pos)) is None:
            return super()._parse_location()
        if (start := self._definitions.pop(alias[0], None)) is not None:
            rewind(self, start)
            with self.in_parens():
                self._locations[alias[0]] = self._parse_location()
        elif alias[0] not in self._locations:
            return super()._parse_location()
        rewind(self, alias.end())
        return self._locations[alias[0]]


class Parsed(NamedTuple):
    module: ModuleOp
    side_file: Path | None


def parse_module(
    text: str,
    path: Path | None = None,
    context: Context | None = None,
    implicit_module: bool = True,
    weights: bool = True,
) -> Parsed:
    """Parses the text of the file `path`, and with `weights` its side file. It is not verified."""
    name = str(path or "<stdin>")
    if not text.strip():
        raise IrSyntaxError(f"{name} is empty")
    try:
        parser = _Parser(context or new_context(), text, name)
        if not weights:
            side_file.ignore(parser)
        module = parser.parse_module(implicit_module)
    except ParseError as error:
        failure = IrSyntaxError(str(error).rstrip())
        failure.diagnostic = Diagnostic(error.msg, error.span.get_location().line)
        raise failure from None
    except DiagnosticException as error:
        raise InvalidInputError(f"{name}: {error}") from None
    except RecursionError:
        raise IrSyntaxError(f"{name}: the IR is nested too deeply") from None

    migrate(module)
    for blob in large_blobs(module):
        blob.is_embedded = False  # our tools write a side file
    named = module.attributes.pop(side_file.ATTRIBUTE, None)
    if named is None or not weights:
        return Parsed(module, None)
    if not isinstance(named, StringAttr | BytesAttr):
        raise InvalidInputError(f"{name}: {side_file.ATTRIBUTE} must be a path, not {named}")
    return Parsed(module, side_file.locate(os.fsdecode(named.data), Path(name))[0])


def has_locations(module: ModuleOp) -> bool:
    return any(not isinstance(op.location, UnknownLoc) for op in module.walk())


def format_module(
    module: ModuleOp,
    side_file_name: str | None = None,
    locations: bool = True,
    generic: bool = False,
    properties_as_attributes: bool = False,
    coloured: bool = False,
) -> str:
    if side_file_name is not None:
        module = module.clone()
        module.attributes[side_file.ATTRIBUTE] = StringAttr(side_file_name)
    text = io.StringIO()
    (SyntaxPrinter if coloured else Printer)(
        text,
        print_generic_format=generic,
        print_properties_as_attributes=properties_as_attributes,
        print_debuginfo=locations,
    ).print_op(module)
    return text.getvalue() + "\n"
