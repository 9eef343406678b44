"""What the commands share: refusals and warnings become short lines on standard error."""

import warnings
from pathlib import Path
from typing import Any

import click

from ..errors import Error
from ..report.plain import plain
from .output_paths import check_writable

_OUTPUT_PARAMETERS = ("output", "output_file", "html")


class _Refusal(click.ClickException):
    def show(self, file: Any = None) -> None:
        note(f"error: {self.message}")


def note(message: str) -> None:
    click.echo("\n".join(map(plain, message.split("\n"))), err=True)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")


class Command(click.Command):
    """Exits with 1, and no traceback, when ipuc refuses something. It tries its outputs first."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                for name in _OUTPUT_PARAMETERS:
                    if isinstance(path := ctx.params.get(name), Path):
                        check_writable(path)
                return super().invoke(ctx)
            except Error as error:
                raise _Refusal(str(error)) from None
            except MemoryError:
                raise _Refusal("this computer ran out of memory") from None
