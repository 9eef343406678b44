"""The `ipuc` command. Each subcommand imports what it needs itself, so that --help is quick."""

import json
from pathlib import Path
from typing import Any

import click

from ..driver.options import Options
from ..driver.target_file import find_target, format_target
from ..errors import InvalidInputError, OutOfMemoryError
from ..report import text
from .command import Command
from .flags import compile_flags

_PATH = click.Path(path_type=Path, readable=False)
_model = click.argument("model", type=_PATH)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="ipuc")
def main() -> None:
    """Compiles ONNX models for the tiles of an IPU, and runs them on numpy.

    MODEL is an .onnx file, or an .mlir file at any level. The exit status is 0 when done, 1 when
    something is refused or compares unequal, and 2 for wrong usage.
    """


@main.command("compile", cls=Command)
@_model
@click.option("--emit", type=click.Choice(["onnx", "ipu", "vertex"]), help="Print this level's IR.")
@click.option("-o", "--output", type=_PATH, help="Write the IR to this file.")
@compile_flags
def compile_command(model: Path, emit: str | None, output: Path | None, **flags: Any) -> None:
    """Compiles MODEL, and says whether it fits and what it costs."""
    if emit is None and output is not None:
        raise click.UsageError("-o writes IR, so it needs --emit")
    from ..driver.compiler import compile, lower
    from ..driver.source import load_module
    from .ir_output import write_module

    if emit is None:
        click.echo(text.summary(compile(model, **flags).report()))
        return
    options = Options.of(flags)
    snapshots = lower(load_module(model, options), options, until=emit)
    if emit not in snapshots:
        raise InvalidInputError(f"{model} is already past the {emit} phase")
    write_module(snapshots[emit], output, model.stem)


@main.command("run", cls=Command)
@_model
@click.option(
    "-i",
    "--input",
    "input_files",
    multiple=True,
    metavar="NAME=FILE.npy|FILE.npz",
    help="Inputs, whose shapes set the model's open dimensions, and streams, as [items, ...].",
)
@click.option("--random-inputs", is_flag=True, help="Draw the inputs that no file gives.")
@click.option(
    "--stream-items",
    type=click.IntRange(0),
    default=1,
    metavar="N",
    help="How many items --random-inputs draws for each stream. Default: 1.",
)
@click.option("-o", "--output", type=_PATH, help="Write the outputs to this .npz file.")
@click.option("--checked", is_flag=True, help="Simulate each tile's memory, which is slower.")
@click.option("--compare", is_flag=True, help="Compare with onnxruntime, or ONNX's evaluator.")
@click.option("--reference", type=_PATH, help="Compare with this ONNX model, if MODEL is IR.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="For --compare, as a share of the largest value. Default: 1e-4 for float32.",
)
@compile_flags
def run_command(
    model: Path,
    input_files: tuple[str, ...],
    random_inputs: bool,
    stream_items: int,
    output: Path | None,
    checked: bool,
    compare: bool,
    reference: Path | None,
    tolerance: float | None,
    **flags: Any,
) -> None:
    """Compiles MODEL and runs it."""
    from ..driver.source import is_ir_file
    from . import run
    from .tensor_files import write_outputs

    reference = reference or (model if compare else None)
    if reference is not None and is_ir_file(reference):
        raise click.UsageError("to compare IR, name its ONNX model with --reference")
    executable, inputs = run.prepare(
        model, Options.of(flags), input_files, random_inputs, stream_items
    )
    outputs = executable.run(inputs, checked)
    if output is not None:
        write_outputs(outputs, output)
    run.show(outputs, values=output is None and reference is None)
    if reference and not run.agrees_with_reference(reference, inputs, outputs, tolerance):
        raise SystemExit(1)


@main.command("report", cls=Command)
@_model
@click.option("--json", "as_json", is_flag=True, help="Print all the figures, as JSON.")
@compile_flags
def report_command(model: Path, as_json: bool, **flags: Any) -> None:
    """Shows the memory and the estimated cycles of MODEL, even if it does not fit."""
    from ..driver.compiler import compile

    try:
        report = compile(model, **flags).report()
    except OutOfMemoryError as error:
        report = error.report
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    click.echo(f"{text.summary(report)}\n\n{text.costliest_nodes(report)}")
    if not report["memory"]["fits"]:
        click.echo(f"\n{text.explain_overflow(report)}")


@main.command("passes", cls=Command)
def passes_command() -> None:
    """Lists the passes of the pipeline, in order, each after its phase."""
    from ..driver.pipeline import PHASES

    click.echo("\n".join(f"{phase.name:8}{name}" for phase in PHASES for name in phase.passes))


@main.command("target", cls=Command)
@click.argument("name")
def target_command(name: str) -> None:
    """Prints the chip NAME as a TOML file, to edit and pass to --target."""
    click.echo(format_target(find_target(name)), nl=False)
