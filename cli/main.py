"""The `ipuc` command. Each subcommand imports what it needs itself, so that --help is quick."""

import math
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..driver.options.declarations import MAX_IPUS, Options
from ..driver.options.target_file import find_target, format_target
from ..errors import InvalidInputError
from ..report import text
from ..report.plain import plain
from ..utils.collector import leave_garbage_to_exit
from ..utils.engines import ENGINES, Engine
from .command import Command, Program
from .flags import compile_flags
from .output_paths import OUTPUT_PATH
from .ranks import is_left_to_another_rank, share_outputs
from .search_flags import Duration, read_search
from .watch import Watch, watch_flags

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

_MAX_COUNT = 2**24
_MAX_EXTENT = 2**32
_MAX_REAL = 10**9
_MAX_SWEPT_VALUES = 1000


class _RealRange(click.FloatRange):
    """A range that refuses NaN, which is neither below nor above its bounds."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class _PathOrName(click.Path):
    """A path, or text that can only be the name of a model on the hub."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from ..frontend.generation.hub_names import is_hub_name

        return value if is_hub_name(value) else super().convert(value, param, ctx)


_PATH = click.Path(path_type=Path, readable=False)
_language_model_argument = click.argument("model", type=_PathOrName(path_type=Path, readable=False))
_model_argument = click.argument("model", type=_PATH)
_input_option = click.option(
    "-i",
    "--input",
    "input_files",
    multiple=True,
    metavar="NAME=FILE.npy|FILE.npz",
    help="Inputs, whose shapes set the model's open dimensions, and streams, as [items, ...].",
)
_checked_option = click.option(
    "--checked", is_flag=True, help="Simulate each tile's memory, which is slower."
)
_engine_option = click.option(
    "--engine",
    type=click.Choice(ENGINES),
    help="Compile kernels for this CPU: for large work (auto), always (native), or never (numpy).",
)
_context_option = click.option(
    "--context",
    type=click.IntRange(2, _MAX_COUNT),
    metavar="N",
    help="The tokens that a decoder's cache holds. Default: 2048, or the model's own limit.",
)
_chunk_option = click.option(
    "--chunk",
    type=click.IntRange(1, _MAX_COUNT),
    metavar="N",
    help="The tokens of a prompt that a decoder takes at once, if they fit. Default: 32.",
)
_SAVED_PROGRAM_FLAGS = (
    *("input_files", "random_inputs", "stream_items", "output", "checked", "check_overflow"),
    *("engine", "compare", "reference", "tolerance", "seed"),
)
"""The parameters of `ipuc run` that apply to a program that is already compiled."""


def _is_saved(path: Path) -> bool:
    return path.suffix.lower() == ".ipux"


@click.group(
    cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="ipuc")
def main() -> None:
    """Compiles ONNX models for the tiles of an IPU, and simulates them.

    MODEL is an .onnx file, or an .mlir file at any level. `run` and `report` also take an .ipux
    file from `compile -o`. The exit status is 0 when done, 1 after an error or a failed
    comparison, and 2 for wrong usage.
    """


@main.command("compile", cls=Command)
@_model_argument
@click.option("--emit", type=click.Choice(["onnx", "ipu", "vertex"]), help="Print this level's IR.")
@click.option(
    "-o", "--output", type=OUTPUT_PATH, help="Save to this .ipux file, or write --emit's IR."
)
@watch_flags
@compile_flags
def compile_command(
    model: Path, emit: str | None, output: Path | None, watch: Watch, **flags: Any
) -> None:
    """Compiles MODEL, and says whether it fits and what it costs."""
    if output is not None and _is_saved(output) != (emit is None):
        raise click.UsageError("-o takes an .ipux file, or with --emit, another file for the IR")
    if _is_saved(model):
        raise InvalidInputError(f"{model} is already compiled: give it to `run` or `report`")
    if main.owns_process:
        leave_garbage_to_exit()
    from ..dialects.module import replicas_of
    from ..driver.compiler import compile_module, lower
    from ..driver.source import load_module
    from .ir_output import write_module

    options = Options.of(flags)

    def load() -> "ModuleOp":
        module = load_module(model, options)
        share_outputs(replicas_of(module))
        return module

    if emit is None:
        with watch.compiling(model.name, options) as hook:
            executable = compile_module(load(), options, hook)
        summary = text.summary(executable.report())
        if output is not None:
            # Saving is a step that all ranks take together.
            executable.save(os.devnull if is_left_to_another_rank(output) else output)
        click.echo(summary)
        return
    with watch.compiling(model.name, options) as hook:
        snapshots = lower(load(), options, emit, hook)
    if emit not in snapshots:
        raise InvalidInputError(f"{model} is already past the {emit} phase")
    write_module(snapshots[emit], output, model.stem)


@main.command("run", cls=Command)
@_model_argument
@_input_option
@click.option("--random-inputs", is_flag=True, help="Draw the inputs that no file gives.")
@click.option(
    "--stream-items",
    type=click.IntRange(0, _MAX_COUNT),
    default=1,
    metavar="N",
    help="How many items --random-inputs draws for each stream. Default: 1.",
)
@click.option("-o", "--output", type=OUTPUT_PATH, help="Write the outputs to this .npz file.")
@_checked_option
@click.option(
    "--check-overflow/--no-check-overflow",
    default=None,
    help="Stop at any new infinity or NaN, or at none. Default: at one that --precision causes.",
)
@_engine_option
@click.option("--compare", is_flag=True, help="Compare with onnxruntime, or ONNX's evaluator.")
@click.option("--reference", type=_PATH, help="Compare with this ONNX model, if MODEL is not one.")
@click.option(
    "--tolerance",
    type=_RealRange(0, _MAX_REAL),
    help="For --compare, as a share of the largest value. Default: 1e-4, or 2e-2 in float16.",
)
@watch_flags
@compile_flags
def run_command(
    model: Path,
    input_files: tuple[str, ...],
    random_inputs: bool,
    stream_items: int,
    output: Path | None,
    checked: bool,
    check_overflow: bool | None,
    engine: Engine | None,
    compare: bool,
    reference: Path | None,
    tolerance: float | None,
    watch: Watch,
    **flags: Any,
) -> None:
    """Compiles or loads MODEL, and runs it."""
    from ..driver.importers import is_ir_file
    from . import run
    from .tensor_files import write_outputs

    reference = reference or (model if compare else None)
    if reference is not None and is_ir_file(reference):
        raise click.UsageError("to compare IR, name its ONNX model with --reference")
    if reference is not None and _is_saved(reference):
        raise click.UsageError("to compare a saved program, name its ONNX model with --reference")
    if reference not in (None, model) and os.path.isfile(reference):  # a pipe can be read only once
        from ..onnx_io.files import read_model

        read_model(reference)  # now, so that no output replaces its external data
    options = Options.of(flags)
    if _is_saved(model):
        from .saved import gather_inputs, load_saved

        executable = load_saved(model, _SAVED_PROGRAM_FLAGS)
        if flags["seed"] is not None:
            executable.set_seed(options.seed)
        inputs = gather_inputs(executable, input_files, random_inputs, stream_items, options.seed)
    else:
        with watch.compiling(model.name, options) as hook:
            executable, inputs = run.prepare(
                model, options, input_files, random_inputs, stream_items, hook
            )
    first_state = {name: inputs.pop(name) for name in executable.state() if name in inputs}
    executable.set_state(first_state, check_overflow is not False)
    state, outputs = executable.state(), executable.run(inputs, checked, check_overflow, engine)
    outputs = run.of_all_replicas(outputs, executable)
    if reference is not None:
        inputs = run.of_all_replicas(inputs | state, executable)
    if output is not None and not is_left_to_another_rank(output):
        write_outputs(outputs, output)
    run.show(outputs, values=output is None and reference is None)
    if reference is None or is_left_to_another_rank(None):
        return
    if executable.replicas > 1:
        if run.replicas_differ(
            executable.replicas, reference, inputs, outputs, tolerance, options.precision
        ):
            click.echo("to find the first node to differ, run one replica")
            raise SystemExit(1)
    elif differing := run.differing_outputs(
        reference, inputs, outputs, tolerance, options.precision
    ):
        if is_ir_file(model) or _is_saved(model):
            click.echo(
                "to find the first node to differ, run the ONNX model: IR has no tensor names"
            )
        else:
            from .mismatch import MismatchSearch

            rerun = partial(run.rerun, model, inputs, checked)
            search = MismatchSearch(model, reference, inputs, options, tolerance, rerun)
            click.echo(plain(search.first_mismatch(differing)))
        raise SystemExit(1)


@main.command("generate", cls=Command)
@_language_model_argument
@click.option("--prompt", required=True, metavar="TEXT", help="The text to continue or translate.")
@click.option("--chat", is_flag=True, help="Give the prompt as a message, by the model's template.")
@click.option("--tokenizer", type=_PATH, help="A tokenizer.json. Default: that of MODEL.")
@_context_option
@click.option(
    "--max-tokens",
    type=click.IntRange(0, _MAX_EXTENT),
    default=64,
    metavar="N",
    help="Default: 64 new tokens.",
)
@click.option("--temperature", type=_RealRange(0, _MAX_REAL), help="Sample at this temperature.")
@click.option(
    "--top-k",
    type=click.IntRange(1, _MAX_EXTENT),
    metavar="N",
    help="Sample among the N likeliest.",
)
@click.option(
    "--top-p",
    type=_RealRange(0, 1, min_open=True),
    help="Sample among the likeliest that have this probability together.",
)
@click.option(
    "--stop",
    multiple=True,
    metavar="TOKEN",
    help="End after this token. Default: eos_token_id in the configuration of MODEL.",
)
@_checked_option
@_engine_option
@watch_flags
@compile_flags
def generate_command(
    model: str | Path,
    prompt: str,
    chat: bool,
    tokenizer: Path | None,
    context: int | None,
    stop: tuple[str, ...],
    watch: Watch,
    **flags: Any,
) -> None:
    """Continues a prompt with MODEL, and says what that would take on the chip.

    MODEL is a decoder's .onnx file, or the folder of a model of transformers, or its OWNER/NAME on
    the hub.
    """
    from .generate import generate

    generate(model, prompt, tokenizer, chat, context, stop, watch, flags)


def _read_sweep(
    _: click.Context, __: click.Parameter, given: str | None
) -> tuple[str, list[int]] | None:
    """The dimension's name and its values in `--sweep NAME=1,2,4`."""
    if given is None:
        return None
    name, _equals, listed = given.rpartition("=")
    values = [part.strip() for part in listed.split(",")]
    if not name or not all(v.isdecimal() and len(v) < 19 and int(v) > 0 for v in values):
        raise click.BadParameter(f"expected positive sizes, as in batch=1,2,4, not {given!r}")
    sizes = list(dict.fromkeys(map(int, values)))
    if len(sizes) > _MAX_SWEPT_VALUES or max(sizes) > _MAX_EXTENT:
        raise click.BadParameter(
            f"expected at most {_MAX_SWEPT_VALUES:,} sizes, each at most {_MAX_EXTENT:,}"
        )
    return name, sizes


@main.command("report", cls=Command)
@_language_model_argument
@_input_option
@click.option("--json", "as_json", is_flag=True, help="Print all the figures, as JSON.")
@click.option("--html", type=OUTPUT_PATH, metavar="FILE", help="Write the report as one web page.")
@click.option(
    "--trace", type=OUTPUT_PATH, metavar="FILE.json", help="Write the timeline, for Perfetto."
)
@click.option("--largest", metavar="NAME", help="Find the largest value of a dimension that fits.")
@click.option(
    "--sweep",
    metavar="NAME=1,2,4",
    callback=_read_sweep,
    help="A row for each value of a dimension. `batch` also names the inputs' open first one.",
)
@click.option(
    "--against",
    metavar="OTHER",
    help='Compare with another program: a model, flags such as "--tiles 64", or both.',
)
@_context_option
@click.option(
    "--batch", type=click.IntRange(1, _MAX_COUNT), metavar="N", help="A decoder's prompts at once."
)
@_chunk_option
@watch_flags
@compile_flags
def report_command(
    model: str | Path,
    input_files: tuple[str, ...],
    as_json: bool,
    html: Path | None,
    trace: Path | None,
    largest: str | None,
    sweep: tuple[str, list[int]] | None,
    against: str | None,
    context: int | None,
    batch: int | None,
    chunk: int | None,
    watch: Watch,
    **flags: Any,
) -> None:
    """Shows the memory and the estimated speed of MODEL, even if it does not fit.

    With --context, --batch or a sweep of the context, MODEL is a decoder that keeps its cache. So
    is a model of transformers, by its folder, config.json or OWNER/NAME, unless --shape gives the
    arguments of one call.
    """
    from ..frontend.generation.sources import is_pretrained

    source, model = model, Path(model)
    is_call = is_pretrained(source) and flags["shapes"] and not (context or batch or chunk or sweep)
    is_decoder = context or batch or chunk or is_pretrained(source)
    if is_decoder and (against is not None or largest or input_files or _is_saved(model)):
        raise click.UsageError(
            "--context and --batch take no --against, --largest, -i or .ipux, and nor does a model "
            "of transformers"
        )
    if sum(choice is not None for choice in (html or trace, sweep, against, largest)) > 1:
        raise click.UsageError(
            "give only one of --html or --trace, --sweep, --against and --largest"
        )
    from . import report

    views = report.Views(as_json, html, trace)
    if _is_saved(model):
        from .saved import show_report

        show_report(model, input_files, views)
        return
    sweeps_context = sweep is not None and sweep[0] == "context"
    if is_call:
        from .module_report import show_module

        show_module(source, flags, watch, views)
        return
    if is_decoder or (sweeps_context and not report.has_dimension(model, "context")):
        from .decoder_report import show_decoder

        show_decoder(source, Options.of(flags), watch, context, batch, chunk, sweep, views)
        return
    if input_files:
        flags = report.with_inputs(model, flags, input_files)
    if against is not None:
        report.show_against(model, flags, watch, as_json, against)
    elif sweep is not None:
        report.show_sweep(model, Options.of(flags), watch, as_json, *sweep)
    elif largest is not None:
        report.show_largest(model, Options.of(flags), watch, as_json, largest)
    else:
        report.show_one(model, Options.of(flags), watch, views)


@main.command("tune", cls=Command)
@_language_model_argument
@click.option(
    "--max-ipus",
    type=click.IntRange(1, MAX_IPUS),
    metavar="N",
    help="The most IPUs in all. Default: 1, or what the other flags take.",
)
@click.option(
    "--max-latency", type=Duration("2ms"), help="The longest run on the chip, such as 2ms or 500us."
)
@click.option(
    "--search",
    multiple=True,
    metavar="NAME=A,B",
    callback=read_search,
    help="The values to try for the batch or an option, as in precision=float32,float16.",
)
@click.option(
    "--time-budget", type=Duration("90s", bare="s"), help="Stop after this, such as 90s or 5min."
)
@click.option("--json", "as_json", is_flag=True, help="Print the trials as JSON.")
@click.option("--html", type=OUTPUT_PATH, metavar="FILE", help="Plot the front on one web page.")
@_context_option
@click.option("--batch", type=click.IntRange(1, _MAX_COUNT), metavar="N", help="Fix the batch.")
@_chunk_option
@compile_flags
def tune_command(model: str | Path, as_json: bool, html: Path | None, **flags: Any) -> None:
    """Searches for the settings with which MODEL has the highest rate.

    It sets the batch, the IPUs, tensor parallelism, micro-batches, replicas, recomputation and the
    memory share, but for those that a flag gives. At Ctrl-C it prints what it has found.
    """
    from .tune import show_search

    own = "max_ipus", "max_latency", "search", "time_budget", "context", "batch", "chunk"
    show_search(model, {name: flags.pop(name) for name in own}, flags, as_json, html)


@main.command("passes", cls=Command)
def passes_command() -> None:
    """Lists the passes of the pipeline, in order, each after its phase."""
    from ..driver.pipeline.phases import PHASES

    click.echo("\n".join(f"{phase.name:8}{name}" for phase in PHASES for name in phase.passes))


@main.command("target", cls=Command)
@click.argument("name")
def target_command(name: str) -> None:
    """Prints the chip NAME as a TOML file, to edit and pass to --target."""
    click.echo(format_target(find_target(name)), nl=False)
