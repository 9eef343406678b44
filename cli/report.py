"""`ipuc report`: one report, a sweep over a dimension, or two programs side by side."""

import json
import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, NamedTuple, cast

import click

from ..dialects.module import replicas_of
from ..dialects.presets import input_types, presets_of
from ..driver.compiler import report_module
from ..driver.dimensions import input_dimensions, with_dimension
from ..driver.executable.presets import without_fixed
from ..driver.options.declarations import DECLARATIONS, Options
from ..driver.pipeline.phases import PHASE_NAMES, phases_done
from ..driver.prefixes import Prefixes
from ..driver.source import Loader, load_module
from ..driver.specialiser import Specialiser
from ..driver.tuning.sizes import largest_fitting
from ..errors import InvalidInputError, OpenShapeError
from ..passes.onnx.support.batch_request import BATCH_DIM, has_fixed_batch
from ..passes.onnx.support.dimensions import parts_of
from ..passes.optimizers import Optimizer
from ..report import tables, text
from ..report.plain import plain
from ..report.timeline import trace
from ..target import Target
from ..utils.file_guard import note_input
from ..utils.patterns import matching
from .command import note
from .flags import compile_flags
from .ir_output import write_texts
from .ranks import share_outputs
from .run import read_inputs_of
from .watch import Watch


def with_inputs(
    model: Path, flags: Mapping[str, Any], input_files: Sequence[str]
) -> dict[str, Any]:
    """The flags, with the shapes of the inputs in the files, and the values that decide a shape."""
    options = Options.of(flags)
    module = load_module(model, options)
    given = read_inputs_of(module, input_files, complete=False)
    replicas = replicas_of(module)
    given = without_fixed(given, presets_of(module), (replicas,) if replicas > 1 else ())
    shapes, values = Specialiser(module, options).settled_by(given)
    for name, shape in options.shapes.items():
        if shapes.setdefault(name, shape) != shape:
            raise InvalidInputError(f"-i and --shape give input {name!r} two different shapes")
    return {**flags, "shapes": shapes, "values": {**options.values, **values}}


def _report(model: Path, label: str, options: Options, watch: Watch) -> text.Report:
    """Compiles a model and returns its report, even if it does not fit."""
    with watch.compiling(label, options) as hook:
        module = load_module(model, options)
        share_outputs(replicas_of(module))
        return report_module(module, options, hook)


def _sweeper(
    model: Path, options: Options, watch: Watch, name: str
) -> Callable[[int], dict[str, Any]]:
    """Reads a model, and returns a function that gives the row for a value of the dimension."""
    loader, series = Loader(model, options), Prefixes()
    share_outputs(replicas_of(module := loader(options)))

    def row(value: int) -> dict[str, Any]:
        fixed = with_dimension(module, options, name, value)
        with watch.compiling(f"{model.name} {name}={value}", fixed) as hook:
            return tables.sweep_row(name, value, report_module(loader(fixed), fixed, hook, series))

    return row


class Views(NamedTuple):
    """The forms in which one report is wanted."""

    as_json: bool = False
    page: Path | None = None
    trace: Path | None = None


def show_one(model: Path, options: Options, watch: Watch, views: Views) -> None:
    """Shows a model's report."""
    try:
        report = _report(model, model.name, options, watch)
    except OpenShapeError as error:
        if matching("past_key_values*", error.inputs):
            error.args = (f"{error}\nFor a decoder's fit and rate, give --context N instead",)
        raise
    show(report, views, title_of(model, options))


def title_of(model: Path, options: Options) -> str:
    """The model's name, and the options that are not at their default."""
    words = [model.name]
    for option in options.changed():
        match value := getattr(options, option.name):
            case Target():
                words += [value.name] if value != Target() else []
            case Optimizer():
                words.append(_briefly(value))
            case dict() if option.name == "dims":
                words += [f"{name}={size}" for name, size in cast(dict[str, int], value).items()]
            case dict() | tuple() | True:
                words.append(option.name)
            case _:
                words.append(f"{option.name}={value}")
    return ", ".join(words)


def _briefly(optimizer: Optimizer) -> str:
    """The optimizer's class, and the settings that are not at their default."""
    own = ((x, getattr(optimizer, x.name)) for x in fields(optimizer))
    changed = (
        f"{x.name}={value}"
        for x, value in own
        if value != (x.default if x.default_factory is MISSING else x.default_factory())
    )
    return f"{type(optimizer).__name__}({', '.join(changed)})".removesuffix("()")


def show(report: text.Report, views: Views, title: str) -> None:
    """Prints a report as text or as JSON, and writes the files that `views` names."""
    files: dict[Path, str] = {}
    if views.page is not None:
        from ..report.html import render

        files[views.page] = render(dict(report), title)
    if views.trace is not None:
        files[views.trace] = json.dumps(trace(report))
    write_texts(files)
    if views.as_json:
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(text.overview(report))
    if not report["memory"]["fits"]:
        click.echo(f"\n{text.explain_overflow(report)}")


def has_dimension(model: Path, name: str) -> bool:
    dimensions = input_dimensions(load_module(model, Options(weights=False))).values()
    return any(name in (dim, *parts_of(dim)) for axes in dimensions for dim, _ in axes)


def show_sweep(
    model: Path, options: Options, watch: Watch, as_json: bool, name: str, values: Sequence[int]
) -> None:
    """Prints a row of figures for each of the `values` of the dimension `name`."""
    rows = list(map(_sweeper(model, options, watch, name), values))
    click.echo(json.dumps(rows, indent=2) if as_json else tables.sweep(rows))


def show_largest(model: Path, options: Options, watch: Watch, as_json: bool, name: str) -> None:
    """Prints the largest value of the dimension `name` that fits, and each value that was tried."""
    row, rows = _sweeper(model, options, watch, name), dict[int, dict[str, Any]]()

    def fullness(value: int) -> float:
        try:
            rows[value] = row(value)
        except InvalidInputError as error:
            if not rows:
                raise
            note(f"the model does not take {name}={value}: {error}")
            return math.inf
        return rows[value]["peak_tile_bytes"] / rows[value]["tile_bytes"]

    largest = largest_fitting(fullness)
    tried = [rows[value] for value in sorted(rows)]
    if as_json:
        click.echo(json.dumps({"dimension": name, "largest": largest, "tried": tried}, indent=2))
        return
    click.echo(tables.sweep(tried))
    if largest is None:
        click.echo(f"\nNot even {plain(name)}=1 fits.")
    else:
        doubt = ", but it is tight" if rows[largest]["verdict"] == "tight" else ""
        click.echo(f"\nThe largest {plain(name)} found to fit is {largest}{doubt}.")


@click.command(add_help_option=False)
@click.argument("model", required=False, type=click.Path(path_type=Path, readable=False))
@compile_flags
def _other_program(model: Path | None, **flags: Any) -> tuple[Path | None, dict[str, Any]]:
    return model, {name: value for name, value in flags.items() if value not in (None, [], {})}


def show_against(
    model: Path, flags: Mapping[str, Any], watch: Watch, as_json: bool, other: str
) -> None:
    """Prints the model's figures beside those of `other`, the argument of `--against`."""
    other_model, changes = _parse_other(other)
    if other_model is not None:
        note_input(other_model)
    first = _report(model, model.name, Options.of(flags), watch)
    rebatch = bool(first["rebatched_inputs"])
    merged = dict(flags) if other_model is None else _flags_that_apply(flags, other_model, rebatch)
    for name, value in changes.items():
        is_merged = DECLARATIONS[name].kind.repeats == "mapping"
        merged[name] = {**(merged.get(name) or {}), **value} if is_merged else value
    second = _report(other_model or model, other, Options.of(merged), watch)
    if as_json:
        click.echo(json.dumps([first, second], indent=2))
    else:
        click.echo(tables.side_by_side((str(model), other), first, second))


def _parse_other(other: str) -> tuple[Path | None, dict[str, Any]]:
    """The model, if any, and the options that the argument of `--against` gives."""
    try:
        is_path = os.path.isfile(other)
        if not (words := ["--", other] if is_path else shlex.split(other)):
            raise ValueError("expected a model, flags or both")
        with _other_program.make_context("--against", words) as context:
            return cast(tuple[Path | None, dict[str, Any]], _other_program.invoke(context))
    except click.UsageError as error:
        raise click.BadParameter(error.format_message(), param_hint="'--against'") from None
    except (ValueError, OSError) as error:
        raise click.BadParameter(str(error), param_hint="'--against'") from None


def _flags_that_apply(flags: Mapping[str, Any], model: Path, rebatch: bool) -> dict[str, Any]:
    """The flags that carry over to another model.

    Left out are dimensions and inputs that it lacks and, if it is IR, options for the phases that
    it has already been through. With `rebatch`, a fixed batch counts as a dimension.
    """
    module = load_module(model, Options(weights=False))
    done = PHASE_NAMES[: phases_done(module)]
    kept = {name: value for name, value in flags.items() if DECLARATIONS[name].phase not in done}
    if "ipu" in done:
        kept |= {"target": None, "tiles": None}
    dims = {dim for axes in input_dimensions(module).values() for dim, _ in axes}
    dims |= {BATCH_DIM} if rebatch and not done and has_fixed_batch(module) else set()
    dims |= {part for dim in dims for part in parts_of(dim)}
    inputs = () if done else input_types(module)
    for option, known in (
        ("dims", dims),
        ("shapes", inputs),
        ("values", inputs),
    ):
        given: Mapping[str, Any] = kept.get(option) or {}
        kept[option] = {name: value for name, value in given.items() if name in known}
    return kept
