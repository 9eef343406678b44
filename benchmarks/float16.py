"""Compares each model in float16 with itself in float32, and prints a Markdown table.

.venv/bin/python benchmarks/float16.py build/models/*.onnx
"""

import timeit
from functools import partial
from pathlib import Path

import click
import numpy as np
from measure import inputs_of, shapes_of, worst_error
from tables import print_table

import ipuc


def cost_of_check(executable: ipuc.Executable, inputs: dict[str, np.ndarray]) -> float:
    """A run's time over that without the check for overflow: the median of 60 pairs of runs."""
    runs = [partial(executable.run, inputs, check_overflow=check) for check in (None, False)]
    seconds = np.array([[timeit.timeit(run, number=1) for run in runs] for _ in range(60)])
    return float(np.median(seconds[:, 0] / seconds[:, 1]))


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(models: tuple[Path, ...]) -> None:
    rows = []
    for path in models:
        inputs, shapes = inputs_of(path), shapes_of(path)
        single, half = (ipuc.compile(path, shapes=shapes, precision=p) for p in (None, "float16"))
        expected = single.run(inputs)
        error = np.max(
            [worst_error(half.run(inputs, checked), expected) for checked in (False, True)]
        )
        peaks = (f"{each.report()['memory']['peak_tile_bytes']:,}" for each in (single, half))
        rows.append([path.stem, f"{error:.1e}", *peaks, f"{cost_of_check(half, inputs):.2f}"])
    print_table(["Model", "Error", "Fullest tile, float32", "float16", "Time with the check"], rows)


if __name__ == "__main__":
    main()
