"""`ipuc tune`: runs a search, and prints its best settings as commands and its front."""

import json
import math
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from ..driver.options.declarations import DECLARATIONS
from ..driver.tuning.search import Trial, Trials
from ..errors import InvalidInputError
from ..frontend.generation.sources import is_pretrained
from ..frontend.tuning.tune import tune
from ..report import tuning
from ..report.plain import plain
from .flags import typed_flags
from .ir_output import write_texts

_OF_A_GENERATOR = "context", "batch", "chunk"


def show_search(
    source: str | Path,
    request: Mapping[str, Any],
    flags: Mapping[str, Any],
    as_json: bool,
    page: Path | None,
) -> None:
    """Searches with the keywords `request` of `ipuc.tune`, and shows the result."""
    model, inputs = source, None
    if is_pretrained(source) and flags["shapes"] and not request["context"]:
        from .module_report import call_of

        model, inputs = call_of(source, flags)
    elif Path(source).suffix.lower() == ".ipux":
        raise InvalidInputError(f"{source} is already compiled: give the model that it came from")
    trials = tune(model, example_inputs=inputs, **request, **flags)
    best = {"The best": trials[0]}
    if (quickest := max(trials, key=lambda trial: trial.row.rate)) is not trials[0]:
        best["Quicker, but a real chip may overflow"] = quickest
    elif (safe := next((x for x in trials if x.row.verdict == "fits"), quickest)) is not quickest:
        best["Slower, but with room to spare"] = safe
    commands = {label: (trial.row, _command(source, trial)) for label, trial in best.items()}
    front, tried = ([trial.row for trial in each] for each in (trials.front, trials.tried))
    if page is not None:
        from ..report.front_page import render

        latency = request["max_latency"] or math.inf
        limits = tuning.limits_text(request["max_ipus"] or max(x.ipus for x in tried), latency)
        title = f"{Path(source).name}, within {limits}"
        write_texts({page: render(title, commands, front, tried, latency)})
    if as_json:
        click.echo(json.dumps(_data(source, trials), indent=2))
        return
    early = f", before {tuning.STOPS[trials.stopped]}" if trials.stopped else ""
    click.echo(f"The front, of {len(tried)} compiled{early}. Rates include transfers.")
    click.echo(tuning.table(front))
    for label, (row, command) in commands.items():
        click.echo(f"\n{label}: {tuning.figures_text(row)}\n  {plain(command)}")


def _data(source: str | Path, trials: Trials) -> dict[str, Any]:
    def rows(each: list[Trial]) -> list[dict[str, Any]]:
        return [trial.row._asdict() | {"command": _command(source, trial)} for trial in each]

    lists = {"trials": trials, "front": trials.front, "tried": trials.tried}
    return {name: rows(each) for name, each in lists.items()} | {"stopped": trials.stopped}


def _command(source: str | Path, trial: Trial) -> str:
    """Returns the `ipuc report` that gives a trial's figures."""
    model = f"./{source}" if str(source).startswith("-") else str(source)
    if isinstance(source, Path) and is_pretrained(model) and not is_pretrained(source):
        model = f"./{source}"  # or it would be a name on the hub
    words = [*typed_flags(but=("dims", "shapes")), *_chosen_flags(trial)]
    unused = {x.flag for x in DECLARATIONS.values() if x.needs and x.name not in trial.options}
    kept = (word for flag, *value in words if flag not in unused for word in (flag, *value))
    return shlex.join(["ipuc", "report", model, *kept])


def _chosen_flags(trial: Trial) -> Iterator[list[str]]:
    options = trial.options
    for name in "dims", "shapes":
        option = DECLARATIONS[name]
        for entry in option.kind.for_pass(options.get(name, {})):
            yield [str(option.flag), entry]
    yield from ([f"--{name}", str(options[name])] for name in _OF_A_GENERATOR if name in options)
    for name, value in trial.settings.items():
        if name in DECLARATIONS and name in options and value is not None:
            flag, _, negation = str(DECLARATIONS[name].flag).partition("/")
            yield [flag if value else negation] if negation else [flag, str(value)]
