"""`ipuc-opt`: runs passes on an IR file. The flags follow `xdsl-opt` and `mlir-opt`."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from xdsl.passes import ModulePass

from ..dialects.verify import verify_module
from ..driver.files.ir_text import IrSyntaxError, Parsed, format_module, has_locations, parse_module
from ..driver.files.reproducer import reproducing
from ..driver.pipeline import registry
from ..driver.pipeline.pass_files import load_passes
from ..errors import Error, InvalidInputError
from ..utils.file_guard import note_input
from ..utils.text_files import decode, read_text
from .command import Command, note
from .expected_errors import mismatches
from .flags import load_flag
from .ir_output import write_ir
from .output_paths import OUTPUT_PATH
from .watch import IrPrinting, print_ir_flags

_SEPARATOR = "// -----"
_MLIR = click.Choice(["mlir"])


@dataclass(frozen=True)
class _Invocation:
    """One run of `ipuc-opt`. The fields are the command's parameters."""

    file: Path | None
    passes: Sequence[ModulePass]
    output_file: Path | None
    split_input_file: bool
    verify_diagnostics: bool
    print_diagnostics: bool
    parsing_diagnostics: bool
    disable_verify: bool
    allow_unregistered_dialect: bool
    no_implicit_module: bool
    print_between_passes: bool
    print_ir: IrPrinting
    time_passes: bool
    print_op_generic: bool
    print_no_properties: bool
    print_debuginfo: bool
    syntax_highlight: bool

    def run(self) -> None:
        """Reads the input, transforms each part of it, and writes the results."""
        note_input(self.file or Path("/dev/stdin"))  # which a shell may have tied to a file
        text = read_text(self.file) if self.file else decode(sys.stdin.buffer.read(), "the input")
        results: list[Parsed | str] = []
        complaints: list[str] = []
        lines_before = 0
        for part in text.split(_SEPARATOR) if self.split_input_file else [text]:
            padded, failure = "\n" * lines_before + part, None  # so that each line keeps its number
            lines_before += part.count("\n")
            try:
                results.append(self._transform(padded))
            except Error as error:
                is_syntax = isinstance(error, IrSyntaxError)
                if self.parsing_diagnostics if is_syntax else self.print_diagnostics:
                    results.append(f"{error}\n")
                elif not self.verify_diagnostics:
                    raise
                failure = error
            if self.verify_diagnostics:
                complaints += mismatches(padded, str(self.file or "<stdin>"), failure)
        if complaints:
            raise InvalidInputError("\n".join(complaints))

        def format_all(side_file: str | None) -> str:
            texts = (r if isinstance(r, str) else self._format(r, side_file) for r in results)
            return f"{_SEPARATOR}\n".join(texts)

        parsed = [result for result in results if isinstance(result, Parsed)]
        write_ir(
            [result.module for result in parsed],
            format_all,
            self.output_file,
            self.file.stem if self.file else "stdin",
            parsed[0].side_file if parsed else None,
        )

    def _transform(self, text: str) -> Parsed:
        """Parses one part of the input, and runs the passes on it."""
        context = registry.new_context(self.allow_unregistered_dialect)
        parsed = parse_module(text, self.file, context, not self.no_implicit_module)
        self._verify(parsed)
        for position, module_pass in enumerate(self.passes, 1):
            before = parsed.module.clone()
            with (
                self.print_ir.around(module_pass.name, lambda: self._format(parsed, None)),
                reproducing(module_pass, before.clone),
            ):
                start = time.perf_counter()
                registry.apply_pass(module_pass, context, parsed.module)
                if self.time_passes:
                    note(f"Pass {module_pass.name} took {time.perf_counter() - start:.3f} seconds")
            self._verify(parsed)
            if self.print_between_passes and position < len(self.passes):
                click.echo(f"IR after {module_pass.name}:\n{self._format(parsed, None)}")
        return parsed

    def _verify(self, parsed: Parsed) -> None:
        if not self.disable_verify:
            verify_module(parsed.module)

    def _format(self, parsed: Parsed, side_file: str | None) -> str:
        locations = self.print_debuginfo or has_locations(parsed.module)
        return format_module(
            parsed.module,
            side_file,
            locations,
            self.print_op_generic,
            self.print_no_properties,
            self.syntax_highlight,
        )


def _path_or_stream(_: click.Context, __: click.Parameter, value: str | Path | None) -> Path | None:
    """The path in an argument, or None for standard input or output."""
    return None if value is None or str(value) == "-" else Path(value)


_PASS_LIST = "\n  ".join(["\b\nThe passes, beside xDSL's own:", *registry.passes()])


@click.command(
    cls=Command,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=_PASS_LIST,
)
@click.argument("file", required=False, callback=_path_or_stream)
@click.option("-p", "--passes", default="", help="As in a,b{option=value other=1}.")
@load_flag
@click.option(
    "-o",
    "--output-file",
    type=OUTPUT_PATH,
    callback=_path_or_stream,
    help="Default: standard output.",
)
@click.option("--split-input-file", is_flag=True, help=f"Split the input at each {_SEPARATOR}.")
@click.option(
    "--verify-diagnostics", is_flag=True, help="Check the errors against expected-error comments."
)
@click.option("--print-diagnostics", is_flag=True, help="Print errors as output, and exit 0.")
@click.option(
    "--parsing-diagnostics", is_flag=True, help="Print syntax errors as output, and exit 0."
)
@click.option("--disable-verify", is_flag=True, help="Do not verify before and after passes.")
@click.option("--allow-unregistered-dialect", is_flag=True, help="Accept unknown generic ops.")
@click.option("--no-implicit-module", is_flag=True, help="Require a top-level module op.")
@click.option("--print-between-passes", is_flag=True, help="Print the IR between passes.")
@print_ir_flags
@click.option("--time-passes", is_flag=True, help="Print how long each pass took.")
@click.option("--print-op-generic", is_flag=True, help="Print ops in the generic form.")
@click.option("--print-no-properties", is_flag=True, help="Print properties as attributes.")
@click.option("--print-debuginfo", is_flag=True, help="Print locations even if none is known.")
@click.option("--syntax-highlight", is_flag=True, help="Print the IR in colour.")
@click.option("-f", "--frontend", type=_MLIR, expose_value=False, help="The input's format.")
@click.option("-t", "--target", type=_MLIR, expose_value=False, help="The output's format.")
@click.version_option(None, "-v", "--version", package_name="ipuc")
def main(passes: str, load: Sequence[Path], **parameters: Any) -> None:
    """Runs passes on the IR in FILE, or on standard input, and prints the result."""
    loaded = load_passes(load)
    try:
        parsed_passes = registry.parse_passes(passes, loaded)
    except InvalidInputError as error:
        raise click.BadParameter(str(error), param_hint="'-p' / '--passes'") from None
    _Invocation(passes=parsed_passes, **parameters).run()
