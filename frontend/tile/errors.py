"""Refusals that are also of the class that TessellateIPU raises for them."""

from ...errors import Error, InvalidInputError, UnsupportedError


class TileAssertionError(InvalidInputError, AssertionError):
    """Arguments contradict each other."""


class TileTypeError(InvalidInputError, TypeError):
    """An argument is of the wrong kind."""


class TileIndexError(InvalidInputError, IndexError):
    """A position is out of range."""


class TileKeyError(InvalidInputError, KeyError):
    """A primitive is unknown, or its name is taken."""

    __str__ = Error.__str__  # KeyError would quote the message


class TileNotImplementedError(UnsupportedError, NotImplementedError):
    """No vertex does this."""


def demand(condition: object, message: str) -> None:
    if not condition:
        raise TileAssertionError(message)
