"""The flags that stand for the options of a compilation."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeAlias

import click

from ..driver.options import DECLARATIONS, Declaration, Options
from ..errors import Error, InvalidInputError
from .command import note

_Command: TypeAlias = Callable[..., Any]

_EDITS = {
    "insert_after": "Run PASS after the pass NAME. It may have options, as in 'a{b=1}'.",
    "insert_before": "Run PASS before the pass NAME.",
    "replace": "Run PASS instead of the pass NAME.",
}

load_flag = click.option(
    "--load",
    multiple=True,
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE.py",
    help="Run this Python file, and offer the passes that it defines.",
)


def compile_flags(command: _Command) -> _Command:
    """Gives a command a parameter for each option, which is None where the flag is absent."""
    defaults = Options()
    command = _pipeline_flags(command)
    for name, declaration in reversed(DECLARATIONS.items()):
        if declaration.flag is None:
            continue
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


def _pipeline_flags(command: _Command) -> _Command:
    """Several flags make up the one option `pipeline`."""

    @wraps(command)
    def folded(load: Sequence[Path], without: Sequence[str], **others: Any) -> Any:
        edits = [(edit, text) for edit in _EDITS for text in others.pop(edit)]
        edited = _edit_pipeline(load, edits, without) if load or edits or without else None
        return command(**others, pipeline=edited)

    flagged = click.option("--without", multiple=True, metavar="NAME", help="Leave out a pass.")(
        folded
    )
    for edit, help in reversed(_EDITS.items()):
        flag = "--" + edit.replace("_", "-")
        flagged = click.option(flag, multiple=True, metavar="NAME=PASS", help=help)(flagged)
    return load_flag(flagged)


def _edit_pipeline(
    files: Sequence[Path], edits: Sequence[tuple[str, str]], without: Sequence[str]
) -> object:
    from ..driver.pass_files import load_passes
    from ..driver.pipeline import pipeline
    from ..driver.registry import parse_passes

    loaded, edited = load_passes(files), pipeline()
    try:
        for edit, text in edits:
            name, _, spec = text.partition("=")
            if len(passes := parse_passes(spec, loaded)) != 1:
                raise InvalidInputError(f"expected NAME=PASS, not {text!r}")
            edited = getattr(edited, edit)(name, passes[0])
        for name in without:
            edited = edited.without(name)
    except InvalidInputError as error:
        raise click.UsageError(str(error)) from None
    if loaded and not loaded.keys() & set(edited.names):
        note(f"warning: {', '.join(loaded)} will not run without --insert-after or --replace")
    return edited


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
