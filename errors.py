"""The exceptions and warnings of ipuc."""

from typing import Any, NamedTuple


class Diagnostic(NamedTuple):
    """A message about one op or token, with its line if it was read from IR text."""

    text: str
    line: int | None = None


class Error(Exception):
    """The base class of every error that ipuc reports. The message says what is wrong and why."""

    diagnostic: Diagnostic | None = None
    """Set once the error has been traced to an op or a token."""


class InvalidInputError(Error, ValueError):
    """A model, an option, a file or an input is malformed or contradicts another."""


class OpenShapeError(InvalidInputError):
    """The model's `inputs` have dimensions that no option sets."""

    inputs: tuple[str, ...] = ()


class UnsupportedError(Error):
    """The input is valid, but ipuc cannot compile it."""


class UnsupportedOnTilesError(UnsupportedError):
    """The tiles cannot run an op with these types or attributes, although the host may."""


class ExecutionError(Error, RuntimeError):
    """A program failed while it ran."""


class NonFiniteError(ExecutionError):
    """A run that checks for overflow has made an infinity or a NaN of finite operands."""


class PrecisionOverflowError(NonFiniteError):
    """A finite value has left the range of the float16 or float8 that `precision=` chose for it."""


class MismatchError(Error, AssertionError):
    """A program and PyTorch disagree. `module` is the first submodule to differ, or empty."""

    module: str = ""


class OutOfMemoryError(Error):
    """The program does not fit in tile memory. `report` is its full report."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report: dict[str, Any] = report or {}


class CompileWarning(UserWarning):
    """The compiler did something that the user did not ask for and should know of."""
