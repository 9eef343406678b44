"""`ipuc run` and `ipuc report` on a saved program, an .ipux file."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..driver.executable.executable import Executable
from ..driver.executable.inputs import check_names
from ..driver.executable.loading import load
from ..errors import InvalidInputError
from .input_files import read_inputs
from .ranks import share_outputs
from .report import Views, show
from .run import complete_inputs, local_slices


def load_saved(path: Path, applicable: Collection[str]) -> Executable:
    """Loads a saved program. Raises if a flag other than `applicable` and --load was given."""
    context = click.get_current_context()
    given = [
        "/".join([*parameter.opts, *parameter.secondary_opts])
        for parameter in context.command.params
        if isinstance(parameter, click.Option) and parameter.name not in (*applicable, "load")
        if context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
    ]
    if given:
        raise InvalidInputError(f"{path} is already compiled, so {', '.join(given)} cannot apply")
    executable = load(path)
    share_outputs(executable.replicas)
    return executable


def gather_inputs(
    executable: Executable, input_files: Sequence[str], draw: bool, stream_items: int, seed: int
) -> dict[str, Any]:
    """The program's inputs, from the files. With `draw`, those that no file gives are random."""
    on_host = executable.host_inputs
    optional = [*executable.presets, *executable.state()]
    names = list(dict.fromkeys([*executable.inputs, *on_host, *executable.streams, *optional]))
    given = read_inputs(input_files, names, on_host, optional=optional)
    check_names(given, names, complete=not draw, optional=optional)
    given = local_slices(given, executable.replicas)
    return complete_inputs(executable, given, stream_items, seed)


def show_report(path: Path, input_files: Sequence[str], views: Views) -> None:
    """Shows the report of a saved program."""
    executable = load_saved(path, ("input_files", "as_json", "html", "trace"))
    if input_files:  # they can set nothing, but must suit the program
        gather_inputs(executable, input_files, draw=True, stream_items=1, seed=0)
    show(executable.report(), views, path.name)
