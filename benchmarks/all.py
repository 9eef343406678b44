"""Measures ipuc's speed beside its peers, and prints a Markdown table for each section.

    .venv/bin/python benchmarks/all.py build/models/*.onnx --iree BIN_DIR

A model's inputs are in the .npz file beside it. The first model also measures scaling with tiles.
"""

import sys
import time
from pathlib import Path

import click
from compiling import compile_figures
from measure import measure
from onnx_evaluator import evaluator_time
from processes import in_new_process
from scaling import print_scaling
from startup import RUNS, startup_rows
from tables import print_columns, print_table

SECTIONS = ("run", "compile", "startup", "scaling")
EXISTING = click.Path(exists=True, path_type=Path)


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=EXISTING)
@click.option("--only", multiple=True, type=click.Choice(SECTIONS), help="It may be repeated.")
@click.option("--iree", metavar="BIN_DIR", type=EXISTING, help="IREE's tools. Default: the PATH.")
@click.option("--other-ipuc", type=EXISTING, help="Another version's `ipuc`, to compile with too.")
@click.option("--threads", default=2, show_default=True, help="For onnxruntime.")
@click.option("--evaluator-limit", default=20.0, show_default=True, help="In seconds, for a run.")
def main(
    models: tuple[Path, ...],
    only: tuple[str, ...],
    iree: Path | None,
    other_ipuc: Path | None,
    threads: int,
    evaluator_limit: float,
) -> None:
    def run_figures(path: Path) -> dict[str, str]:
        figures = in_new_process(measure, path, "mk2", threads, True)
        return figures | {"ONNX's reference evaluator": evaluator_time(path, evaluator_limit)}

    names = [path.stem for path in models]
    for section in only or SECTIONS:
        print(f"## {section.title()}\n", flush=True)
        start = time.perf_counter()
        match section:
            case "run":
                print_columns(names, [run_figures(path) for path in models])
            case "compile":
                print_columns(names, [compile_figures(path, iree, other_ipuc) for path in models])
            case "startup":
                print_table(["", f"Best of {RUNS}"], startup_rows())
            case "scaling":
                print_scaling(models[0])
        print(f"({section} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)


if __name__ == "__main__":
    main()
