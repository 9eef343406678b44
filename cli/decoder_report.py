"""`ipuc report --context`: the fit and the rates of a decoder, for one context or a sweep."""

import json
from pathlib import Path

import click

from ..driver.options.declarations import Options
from ..errors import InvalidInputError, OutOfMemoryError
from ..frontend.generation.programs import CHUNK, Programs, with_generation
from ..frontend.generation.sources import load_model
from ..report import tables, text
from .report import Views, show, title_of
from .watch import Watch


def show_decoder(
    source: str | Path,
    options: Options,
    watch: Watch,
    context: int | None,
    batch: int | None,
    chunk: int | None,
    sweep: tuple[str, list[int]] | None,
    views: Views,
) -> None:
    """Prints the report of a step, or with `sweep` a row for each context or batch."""
    if sweep is not None and sweep[0] not in ("context", "batch"):
        raise InvalidInputError(f"--sweep: a decoder has a context and a batch, not {sweep[0]!r}")
    model, path = load_model(source, options), Path(source)
    sizes = {"context": context or model.context, "batch": batch or 1}

    def report(context: int, batch: int) -> text.Report:
        with watch.compiling(f"{path.name} context={context} batch={batch}", options) as hook:
            try:
                return Programs(model, context, batch, chunk or CHUNK, hook).report()
            except OutOfMemoryError as error:
                return with_generation(error.report, None, None, context, batch)

    if sweep is None:
        given = {"context": context, "batch": batch, "chunk": chunk}
        words = [f"{name}={size}" for name, size in given.items() if size]
        show(report(**sizes), views, ", ".join([title_of(path, options), *words]))
        return
    name, values = sweep
    rows = [tables.generation_row(report(**sizes | {name: value})) for value in values]
    click.echo(json.dumps(rows, indent=2) if views.as_json else tables.generation_sweep(rows))
