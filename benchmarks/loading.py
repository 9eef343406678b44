"""Compares loading a saved program with compiling its model, each in new processes.

.venv/bin/python benchmarks/loading.py build/models/resnet50.onnx
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from tables import print_table

import ipuc

ROUNDS = 5
_TIMED = """
import sys, time
start = time.perf_counter()
import ipuc
def call(): ipuc.{function}(sys.argv[1], **{options!r})
call()
first = time.perf_counter()
call()
print(first - start, time.perf_counter() - first)
"""


def seconds(function: str, path: Path, **options: object) -> list[float]:
    """The times of two calls of `ipuc.<function>` in a new process. The first includes imports."""
    script = _TIMED.format(function=function, options=options)
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    return [float(word) for word in printed.split()]


@click.command()
@click.argument("model", type=click.Path(exists=True, path_type=Path))
def main(model: Path) -> None:
    """MODEL's inputs are in the .npz file beside it."""
    inputs = dict(np.load(model.with_suffix(".npz")))
    shapes = {name: array.shape for name, array in inputs.items()}
    with tempfile.TemporaryDirectory() as folder:
        compiled = ipuc.compile(model, shapes=shapes)
        compiled.save(saved := Path(folder, "model.ipux"))
        loaded = ipuc.load(saved)
        np.testing.assert_equal(loaded.run(inputs), compiled.run(inputs))
        np.testing.assert_equal(loaded.report(), compiled.report())
        rounds = [
            (seconds("compile", model, shapes=shapes), seconds("load", saved))
            for _ in range(ROUNDS)
        ]
    rows = []
    best = np.min(rounds, axis=0).T
    for label, (slow, quick) in zip(("With imports", "Without imports"), best, strict=True):
        rows.append([label, f"{slow:.2f} s", f"{quick:.2f} s", f"{quick / slow:.2f}"])
    print_table(["", "Compile", "Load", "Ratio"], rows)


if __name__ == "__main__":
    main()
