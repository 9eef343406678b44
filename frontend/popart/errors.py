"""PopART's exceptions. Each is an `ipuc.Error` too."""

from ...errors import Error


class popart_exception(Error):
    """A graph, an option or an argument is invalid or unsupported."""


class popart_runtime_error(popart_exception):
    """A run failed, or its inputs do not suit the model."""


class popart_internal_exception(popart_exception):
    """An internal error of PopART. It exists so that scripts can name it."""


class OutOfMemoryException(popart_exception):
    """The program does not fit in tile memory."""

    def __init__(self, message: str, summary_report: str = "") -> None:
        super().__init__(message)
        self._summary_report = summary_report

    def getSummaryReport(self) -> str:
        return self._summary_report

    def getProfilePath(self) -> str:
        """Returns an empty path, as no profile is written."""
        return ""


# The SDK's lower layers raise these. They exist so that a script's `except` clauses evaluate.
class poplibs_exception(Error): ...


class poplar_exception(Error): ...


class poplar_runtime_error(poplar_exception): ...


class poplar_application_runtime_error(poplar_runtime_error): ...


class poplar_system_runtime_error(poplar_runtime_error): ...


class poplar_recoverable_runtime_error(poplar_system_runtime_error): ...


class poplar_unrecoverable_runtime_error(poplar_system_runtime_error): ...


class poplar_unknown_runtime_error(poplar_system_runtime_error): ...


class FloatingPointTrap(poplar_application_runtime_error, popart_runtime_error):
    """A run under `enableFloatingPointChecks` made an infinity or a NaN."""
