"""PopTorch's exceptions, and the other ways in which it speaks to its user."""

import logging
import warnings
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from .. import errors

logger = logging.getLogger("ipuc.poptorch")
_LEVELS = {
    ("TRACE", 0): logging.DEBUG,
    ("DEBUG", 1): logging.DEBUG,
    ("INFO", 2): logging.INFO,
    ("WARN", 3): logging.WARNING,
    ("ERR", 4): logging.ERROR,
    ("OFF", 6): logging.CRITICAL + 1,
}


class Error(errors.Error):
    """A model cannot be compiled or run. If it does not fit, `report` is its report."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.type, self.message, self.location = "poptorch_py_error", message, ""
        self.report: dict[str, Any] = {}


class RecoverableError(Error):
    """A fault of the hardware. It exists so that programs can name it."""

    recovery_action = ""


class UnrecoverableError(Error):
    """A fault of the hardware. It exists so that programs can name it."""


class ConfigFileError(Error):
    """A line of a file of options is no call of a setter."""


class _TracingError(Error, RuntimeError):
    """PyTorch has refused an op of `forward`."""


@contextmanager
def as_poptorch_errors() -> Generator[None]:
    """A context in which ipuc's errors become an `Error`, and those of `forward` stay its own."""
    try:
        yield
    except Error:
        raise
    except errors.Error as error:
        cause = error.__cause__ if isinstance(error, errors.UnsupportedError) else None
        if cause is not None and not isinstance(cause, errors.Error | RuntimeError):
            cause.add_note(str(error))
            raise cause from None
        converted = (_TracingError if isinstance(cause, RuntimeError) else Error)(str(error))
        converted.type, converted.report = type(error).__name__, getattr(error, "report", {})
        raise converted from error


def require(holds: object, message: str) -> None:
    """Raises an AssertionError, as PopTorch does for a mistyped argument, also under `-O`."""
    if not holds:
        raise AssertionError(message)


def warn_left_out(what: str) -> None:
    """Warns of a setting that would change the fit or the rate, and no result."""
    warnings.warn(f"the estimate leaves out {what}", errors.CompileWarning, stacklevel=3)


def setLogLevel(level: str | int) -> None:
    """Sets the level of the logger "ipuc.poptorch"."""
    for names, own in _LEVELS.items():
        if level in names:
            logger.setLevel(own)
            return
    raise ValueError(f"the log level must be one of {[name for name, _ in _LEVELS]}, not {level!r}")
