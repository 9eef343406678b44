"""The syntax of plain data in the IR: numbers, strings, lists and records.

xDSL's own attributes are verbose, and lose infinities, NaN and non-ASCII text on the way back.
"""

import dataclasses
import math
import numbers
import re
import types
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.parser import AttrParser

from ..target.dtypes import BY_IR_NAME, ELEMENTS

_KEYWORDS = {"true": True, "false": False, "none": None, "nan": math.nan, "inf": math.inf}
_INTS = tuple[int, ...]
_UNSAFE = re.compile(rb'[^\x20-\x7e]|["\\]')


def quote(text: str) -> str:
    """Returns `text` as a string literal, with all but printable ASCII escaped."""
    return '"' + _UNSAFE.sub(lambda byte: b"\\%02X" % byte[0][0], text.encode()).decode() + '"'


def format_float(value: float | np.float32) -> str:
    """The shortest text that reads back as `value`, with the point that the lexer asks for."""
    text = str(value)
    return text.replace("e", ".0e") if "e" in text and "." not in text else text


def format_literal(value: Any) -> str:
    """Returns the IR text of plain data."""
    match value:
        case None | bool():
            return str(value).lower()
        case float() | np.floating():
            return format_float(typing.cast(float, value))
        case str():
            return quote(value)
        case tuple() | list():
            return "[" + ", ".join(map(format_literal, typing.cast(Sequence[Any], value))) + "]"
        case dict():
            items = typing.cast(dict[str, Any], value).items()
            return "{" + ", ".join(f"{key} = {format_literal(item)}" for key, item in items) + "}"
        case _:
            return str(value)


def parse_optional_text(parser: AttrParser) -> str | None:
    """Parses a string literal, if one comes next."""
    # The lexer takes any string with an escaped non-ASCII character for bytes.
    if (data := parser.parse_optional_bytes_literal()) is not None:
        return data.decode(errors="replace")
    return AttrParser.parse_optional_str_literal(parser)


def parse_literal(parser: AttrParser) -> Any:
    """Parses the text that `format_literal` writes. A list becomes a tuple, a record a dict."""

    def entry() -> tuple[str, Any]:
        key = parser.parse_identifier()
        parser.parse_punctuation("=")
        return key, parse_literal(parser)

    if parser.parse_optional_punctuation("-"):
        return -(math.inf if parser.parse_optional_keyword("inf") else parser.parse_number())
    if (number := parser.parse_optional_number()) is not None:
        return number
    if (text := parse_optional_text(parser)) is not None:
        return text
    square, braces = parser.Delimiter.SQUARE, parser.Delimiter.BRACES
    items = parser.parse_optional_comma_separated_list(square, lambda: parse_literal(parser))
    if items is not None:
        return tuple(items)
    if (entries := parser.parse_optional_comma_separated_list(braces, entry)) is not None:
        return dict(entries)
    word = parser.parse_optional_identifier()
    if word not in _KEYWORDS:
        parser.raise_error("expected a number, a string, a list or a record")
    return _KEYWORDS[word]


def to_literal(value: Any) -> Any:
    """Returns `value` as plain data. A dataclass becomes a dict of its non-default fields."""
    if isinstance(value, np.dtype):
        return ELEMENTS[typing.cast(Any, value)].ir_name
    if isinstance(value, tuple):
        return tuple(map(to_literal, typing.cast(Sequence[Any], value)))
    if dataclasses.is_dataclass(value):
        items = ((f, getattr(value, f.name)) for f in dataclasses.fields(value))
        return {f.name: to_literal(item) for f, item in items if not _is_default(item, f.default)}
    return value


def _is_default(item: object, default: object) -> bool:
    """Whether `item` is a field's `default`. Their texts tell -0.0 from 0.0, and 1 from true."""
    return item is default or (default is not dataclasses.MISSING and repr(item) == repr(default))


@cache
def field_types(record: type) -> dict[str, Any]:
    """Returns the annotated type of each field of a dataclass."""
    hints = typing.get_type_hints(record)
    return {field.name: hints[field.name] for field in dataclasses.fields(record)}


def from_literal(value: Any, annotation: Any) -> Any:
    """Converts plain data to the type `annotation`. Raises ValueError if it is not of that type."""
    if type(value) is annotation and annotation in (int, float, bool, str):
        return value
    if _is_ints(value) and annotation == _INTS:
        return value
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is int and type(value) is not bool and isinstance(value, numbers.Integral):
        return int(value)
    if annotation is float and isinstance(value, numbers.Real):
        return float(value)
    if annotation is bool and isinstance(value, bool | np.bool_):
        return value is True or value is np.True_
    if annotation in (str, types.NoneType) and isinstance(value, annotation):
        return value
    if origin is typing.Literal and value in arguments:
        return value
    if origin is np.dtype and isinstance(value, str | np.dtype):
        name: Any = typing.cast(Any, value)
        if (dtype := BY_IR_NAME.get(name, name) if isinstance(name, str) else name) in ELEMENTS:
            return dtype
    if origin is tuple and isinstance(value, tuple | list | range | np.ndarray):
        return tuple(from_literal(item, arguments[0]) for item in typing.cast(Any, value))
    if origin in (types.UnionType, typing.Union):
        return _first_match(value, arguments)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return _record(value, annotation)
    raise ValueError(f"expected {_describe_type(annotation)}, not {value!r}")


def _is_ints(value: Any) -> bool:
    return value.__class__ is tuple and {*map(type, value)} <= {int}


def _first_match(value: Any, options: Sequence[Any]) -> Any:
    for option in options:
        try:
            return from_literal(value, option)
        except ValueError:
            continue
    raise ValueError(f"expected {' or '.join(map(_describe_type, options))}, not {value!r}")


def _record(value: Any, record: type) -> Any:
    if isinstance(value, record):
        return value
    if not isinstance(value, Mapping):
        raise ValueError(f"expected a record, not {value!r}")
    given, known = typing.cast(Mapping[str, Any], value), field_types(record)
    if unknown := given.keys() - known.keys():
        raise ValueError(f"unknown field {min(unknown)!r}; the fields are {', '.join(known)}")
    try:
        return record(**{key: from_literal(item, known[key]) for key, item in given.items()})
    except TypeError as error:
        raise ValueError(str(error)) from None


def _describe_type(annotation: Any) -> str:
    if typing.get_origin(annotation) is typing.Literal:
        return " or ".join(map(repr, typing.get_args(annotation)))
    return annotation.__name__.replace("tuple", "a list")
