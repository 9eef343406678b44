"""Holds quantised models against onnxruntime, and their memory against their files.

    .venv/bin/python benchmarks/quantised.py build/models/minilm-q4.onnx ...

An error is the largest difference in any output, as a share of that output's largest value. The
last column is the same figure for onnxruntime itself, optimised against unoptimised.
The inputs come from the .npz file beside each model.
"""

from pathlib import Path

import click
import numpy as np
from quantised_nodes import Values, onnxruntime_session
from tables import print_table

import ipuc


def onnxruntime_outputs(path: Path, batch: list[Values], optimised: bool) -> list[Values]:
    session = onnxruntime_session(str(path), optimised)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, map(np.asarray, session.run(names, x)), strict=True)) for x in batch]


def error(found: list[Values], wanted: list[Values]) -> str:
    pairs = [(y[name], x[name]) for y, x in zip(found, wanted, strict=True) for name in x]
    return f"{np.max([np.abs(y - x).max() / np.abs(x).max() for y, x in pairs]):.1e}"


def measure(path: Path, runs: int) -> list[str]:
    feeds = dict(np.load(path.with_suffix(".npz")))
    batch = [{name: np.roll(x, shift, -1) for name, x in feeds.items()} for shift in range(runs)]
    plain, optimised = (onnxruntime_outputs(path, batch, flag) for flag in (False, True))
    shapes = {name: x.shape for name, x in feeds.items()}
    executable = ipuc.compile(path, shapes=shapes, host_fallback=False)
    size, live = path.stat().st_size, executable.report()["memory"]["always_live_bytes"]
    ours = ([executable.run(x, checked=checked) for x in batch] for checked in (False, True))
    memory = [f"{size / 1e6:.1f}", f"{live / 1e6:.1f}", f"{live / size:.2f}"]
    return [path.stem, *memory, *(error(found, plain) for found in (*ours, optimised))]


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--runs", default=8, help="How many inputs to try, each rolled one place further.")
def main(paths: tuple[Path, ...], runs: int) -> None:
    memory = ["File, MB", "Always live, MB", "Ratio"]
    errors = ["Error, fast", "Error, checked", "onnxruntime's own"]
    print_table(["Model", *memory, *errors], (measure(path, runs) for path in paths))


if __name__ == "__main__":
    main()
