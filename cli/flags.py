"""The flags that stand for the options of a compilation."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from ..driver.options import DECLARATIONS, Declaration, Options
from ..errors import Error

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compile_flags(command: _Function) -> _Function:
    """Gives a command a parameter for each option, which is None where the flag is absent."""
    defaults = Options()
    for name, declaration in reversed(DECLARATIONS.items()):
        default = getattr(defaults, name)
        is_switch = isinstance(default, bool)
        shown = f" Default: {default}." if default and not is_switch else ""
        command = click.option(
            declaration.flag,
            name,
            default=None,
            multiple=declaration.repeats is not None,
            metavar=declaration.metavar,
            help=declaration.help + shown,
            callback=None if is_switch else partial(_read, declaration),
        )(command)
    return command


def _read(declaration: Declaration, _: click.Context, __: click.Parameter, given: Any) -> Any:
    if given is None:
        return None
    try:
        value = _parse(declaration, given)
    except ValueError:
        shown = " ".join(given) if declaration.repeats else given
        raise click.BadParameter(f"expected {declaration.metavar}, not {shown!r}") from None
    try:
        return declaration.check(value)
    except Error:
        return value  # A file that is wrong is no wrong usage: the command will refuse it.
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _parse(declaration: Declaration, given: Any) -> Any:
    if declaration.repeats is None:
        return declaration.parse(given)
    if declaration.repeats == "list":
        return [declaration.parse(text) for text in given]
    values: dict[str, Any] = {}
    for text in given:
        name, text = text.rsplit("=", 1)  # A name may hold "=", and a value does not.
        value = declaration.parse(text)
        if values.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given two values")
    return values
