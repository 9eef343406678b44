"""The errors of `ipuc.tile`. Each also has the built-in class that TessellateIPU raises."""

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
    """No vertex supports this use of a primitive."""


def tile_assert(condition: object, message: str) -> None:
    """Raises a `TileAssertionError` unless `condition` holds."""
    if not condition:
        raise TileAssertionError(message)
