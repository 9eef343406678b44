"""Where in its file an op was written, for error messages.

The position rides on the op's location object, beside its parameters. So it passes to clones and
to the ops that replace this one, and it changes neither printed IR nor any comparison.
"""

from copy import copy
from typing import TypeVar

from xdsl.ir import Operation
from xdsl.utils.lexer import Location

from ..errors import Diagnostic, Error

_E = TypeVar("_E", bound=Error)
_POSITION = "_position_in_text"


def set_position(op: Operation, position: Location) -> None:
    op.location = copy(op.location)  # Several ops may share one.
    vars(op.location)[_POSITION] = position


def error_at(where: Operation | Location, kind: type[_E], text: str) -> _E:
    """Returns an error whose message starts with the file, line and column, if they are known."""
    position = vars(where.location).get(_POSITION) if isinstance(where, Operation) else where
    error = kind(text if position is None else f"{position}: {text}")
    error.diagnostic = Diagnostic(text, None if position is None else position.line)
    return error
