"""Holds each model in float16 against itself in float32, and prints a Markdown table.

.venv/bin/python benchmarks/float16.py build/models/*.onnx
"""

from pathlib import Path

import click
import numpy as np
from measure import worst_error

import ipuc


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(models: tuple[Path, ...]) -> None:
    print("| Model | Error | Fullest tile, float32 | float16 |\n|---|---:|---:|---:|")
    for path in models:
        inputs = dict(np.load(path.with_suffix(".npz")))
        shapes = {name: value.shape for name, value in inputs.items()}
        single, half = (ipuc.compile(path, shapes=shapes, precision=p) for p in (None, "float16"))
        expected = single.run(inputs)
        error = np.max(
            [worst_error(half.run(inputs, checked), expected) for checked in (False, True)]
        )
        peaks = (f"{each.report()['memory']['peak_tile_bytes']:,}" for each in (single, half))
        print(f"| {path.stem} | {error:.1e} | {' | '.join(peaks)} |")


if __name__ == "__main__":
    main()
