"""The command-line flags for the options of a compilation, made from their declarations."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeAlias

import click

from ..driver.options.declarations import DECLARATIONS
from ..driver.options.kinds import Kind
from ..errors import Error, InvalidInputError
from .command import note

_Command: TypeAlias = Callable[..., Any]

_TYPED = "ipuc.typed_flags"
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
    help="Run this Python file, and offer the passes and ops that it defines.",
)


def compile_flags(command: _Command) -> _Command:
    """Gives a command a parameter for each option, which is None where the flag is absent."""
    command = _pipeline_flags(command)
    for name, option in reversed(DECLARATIONS.items()):
        if option.flag is None:
            continue
        default = option.default
        is_switch = option.kind.metavar is None
        shown = f" Default: {default}." if default and not is_switch else ""
        command = click.option(
            option.flag,
            name,
            default=None,
            multiple=option.kind.repeats is not None,
            metavar=option.kind.metavar,
            help=option.help + shown,
            callback=None if is_switch else partial(_read_flag, option.kind),
        )(command)
    return command


def _pipeline_flags(command: _Command) -> _Command:
    """Gives a command the flags that edit the pipeline, as the one parameter `pipeline`."""

    @wraps(command)
    def with_pipeline(load: Sequence[Path], without: Sequence[str], **others: Any) -> Any:
        edits = [(edit, text) for edit in _EDITS for text in others.pop(edit)]
        edited = _edit_pipeline(load, edits, without) if load or edits or without else None
        return command(**others, pipeline=edited)

    flagged = click.option("--without", multiple=True, metavar="NAME", help="Leave out a pass.")(
        with_pipeline
    )
    for edit, help in reversed(_EDITS.items()):
        flag = "--" + edit.replace("_", "-")
        flagged = click.option(flag, multiple=True, metavar="NAME=PASS", help=help)(flagged)
    return load_flag(flagged)


def _edit_pipeline(
    files: Sequence[Path], edits: Sequence[tuple[str, str]], without: Sequence[str]
) -> object:
    """The standard pipeline after the edits, which may use the passes that `files` define."""
    from ..driver.pipeline.edits import pipeline
    from ..driver.pipeline.pass_files import load_passes
    from ..driver.pipeline.registry import parse_passes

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


def typed_flags(but: Collection[str]) -> Iterator[list[str]]:
    """Yields each compile flag of the present command with its value, as the user typed it."""
    context = click.get_current_context()
    typed = {**context.params, **context.meta.get(_TYPED, {})}
    for param in context.command.params:
        name, value = str(param.name), typed.get(str(param.name))
        if name in but or name not in (*DECLARATIONS, *_EDITS, "load", "without"):
            continue
        if isinstance(value, bool):
            yield (param.opts if value else param.secondary_opts)[:1]
        elif value is not None:
            yield from ([param.opts[0], str(x)] for x in (value if param.multiple else [value]))


def _read_flag(kind: Kind[Any], context: click.Context, param: click.Parameter, given: Any) -> Any:
    """The checked value of a flag. It is click's callback, so a bad value is a usage error."""
    if given in (None, ()):
        return None
    context.meta.setdefault(_TYPED, {})[param.name] = given
    try:
        value = _parse_flag(kind, given)
    except ValueError:
        shown = " ".join(given) if kind.repeats else given
        raise click.BadParameter(f"expected {kind.metavar}, not {shown!r}") from None
    try:
        return kind.check(value)
    except Error:
        return value  # A bad file is not a usage error: the command reports it, with status 1.
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _parse_flag(kind: Kind[Any], given: Any) -> Any:
    """The value that a flag's text stands for, or the list or dict for a repeated flag."""
    if kind.repeats is None:
        return kind.parse(given)
    if kind.repeats == "list":
        return [kind.parse(text) for text in given]
    values: dict[str, Any] = {}
    for text in given:
        name, text = text.rsplit("=", 1)  # A name may hold "=", and a value does not.
        value = kind.parse(text)
        if name in values and values[name] != value:
            raise click.BadParameter(f"{name!r} is given two values")
        values[name] = value
    return values
