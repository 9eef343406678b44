"""The base classes of the commands, which print errors and warnings as short lines."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import click

from ..errors import Error
from ..report.plain import plain
from ..utils.file_guard import guarding_files, note_input
from .output_paths import OUTPUT_PATH, claim_output
from .ranks import share_outputs


class _CommandError(click.ClickException):
    """An error that click prints as `error: ...`, before it exits with status 1."""

    def show(self, file: Any = None) -> None:
        note(f"error: {self.message}")


def note(message: str) -> None:
    """Prints a message on standard error, with its control characters escaped."""
    click.echo("\n".join(map(plain, message.split("\n"))), err=True)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


class _Guarded(click.Command):
    """A command that writes over none of the files that it reads, also as it parses its flags."""

    def main(self, *arguments: Any, **settings: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        with guarding_files():
            return super().main(*arguments, **settings)  # pyright: ignore[reportUnknownVariableType]


class Program(_Guarded, click.Group):
    """A group of commands that knows whether it is the process's own, or is called from Python."""

    owns_process = False

    def main(self, args: Sequence[str] | None = None, *rest: Any, **settings: Any) -> Any:
        self.owns_process = args is None and settings.get("standalone_mode", True)
        return super().main(args, *rest, **settings)


class Command(_Guarded):
    """A command that reports an `ipuc.Error` without a traceback, and exits with status 1.

    Before it does any work, it checks that its output files can be written, and are no inputs.
    """

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                share_outputs(ctx.params.get("replicas") or 1)
                self._check_files(ctx.params)
                return super().invoke(ctx)
            except Error as error:
                raise _CommandError(str(error)) from None
            except MemoryError:
                raise _CommandError("this computer ran out of memory") from None

    def _check_files(self, values: Mapping[str, Any]) -> None:
        outputs = [each.name for each in self.params if each.type is OUTPUT_PATH]
        for path in _paths_in([value for name, value in values.items() if name not in outputs]):
            note_input(path)
        for path in _paths_in([value for name, value in values.items() if name in outputs]):
            claim_output(path)


def _paths_in(value: Any) -> Iterator[Path]:
    """The paths in a parameter's value, which may be a list or a dict."""
    if isinstance(value, Path):
        yield value
    elif isinstance(cast(object, value), list | tuple | dict):
        for item in value.values() if hasattr(value, "values") else value:
            yield from _paths_in(item)
