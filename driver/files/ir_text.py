"""Modules from and to text, with their side files."""

import dataclasses
import io
import os
from pathlib import Path
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import BytesAttr, ModuleOp, StringAttr, UnknownLoc
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.syntax_printer import SyntaxPrinter
from xdsl.utils.exceptions import DiagnosticException, MultipleSpansParseError, ParseError

from ...dialects import side_file
from ...errors import InvalidInputError
from ..pipeline.registry import new_context
from .migration import migrate
from .side_file import large_blobs


class IrSyntaxError(InvalidInputError):
    """Text that does not parse as IR."""


class _Parser(Parser):
    def parse_optional_str_literal(self) -> str | None:
        # The lexer takes any string with an escaped non-ASCII character for bytes.
        if (data := self.parse_optional_bytes_literal()) is not None:
            return data.decode(errors="replace")
        return super().parse_optional_str_literal()


class Parsed(NamedTuple):
    module: ModuleOp
    side_file: Path | None


def parse_module(
    text: str,
    path: Path | None = None,
    context: Context | None = None,
    first_line: int = 0,
    implicit_module: bool = True,
) -> Parsed:
    """Parses the text of the file `path`, and binds its large constants. It is not verified."""
    name = str(path or "<stdin>")
    if not text.strip():
        raise IrSyntaxError(f"{name} is empty")
    try:
        module = _Parser(context or new_context(), text, name).parse_module(implicit_module)
    except ParseError as error:
        if not isinstance(error, MultipleSpansParseError):
            error.span = dataclasses.replace(error.span, line_offset=first_line)
        raise IrSyntaxError(str(error).rstrip()) from None
    except DiagnosticException as error:
        raise InvalidInputError(f"{name}: {error}") from None
    except RecursionError:
        raise IrSyntaxError(f"{name}: the IR is nested too deeply") from None

    migrate(module)
    for blob in large_blobs(module):
        blob.is_embedded = False  # our tools write a side file
    named = module.attributes.pop(side_file.ATTRIBUTE, None)
    if named is None:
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
