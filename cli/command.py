"""The base classes of the commands, which print errors and warnings as short lines."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ..errors import Error
from ..report.plain import plain
from .output_paths import check_writable

_OUTPUT_PARAMETERS = ("output", "output_file", "html")
"""The parameters, of any command, that name a file to write."""


class _CommandError(click.ClickException):
    """An error that click prints as `error: ...`, before it exits with status 1."""

    def show(self, file: Any = None) -> None:
        note(f"error: {self.message}")


def note(message: str) -> None:
    """Prints a message on standard error, with its control characters escaped."""
    click.echo("\n".join(map(plain, message.split("\n"))), err=True)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


class Program(click.Group):
    """A group of commands that knows whether it is the process's own, or is called from Python."""

    owns_process = False

    def main(self, args: Sequence[str] | None = None, *rest: Any, **settings: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        self.owns_process = args is None and settings.get("standalone_mode", True)
        return super().main(args, *rest, **settings)  # pyright: ignore[reportUnknownVariableType]


class Command(click.Command):
    """A command that reports an `ipuc.Error` without a traceback, and exits with status 1.

    Before it does any work, it checks that its output files can be written.
    """

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                for name in _OUTPUT_PARAMETERS:
                    if isinstance(path := ctx.params.get(name), Path):
                        check_writable(path)
                return super().invoke(ctx)
            except Error as error:
                raise _CommandError(str(error)) from None
            except MemoryError:
                raise _CommandError("this computer ran out of memory") from None
