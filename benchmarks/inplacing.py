"""Prints the peak memory of models with and without in-placing, as a Markdown table.

    .venv/bin/python benchmarks/inplacing.py build/models/{resnet50,minilm}.onnx

Each model takes its input shapes from the .npz file beside it, which get_models.py writes.
"""

from pathlib import Path

import click
import numpy as np

import ipuc


@click.command()
@click.argument("models", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(models: tuple[Path, ...]) -> None:
    print("| Model | Fullest tile, without | with | All tiles, without | with |")
    print("|---|---:|---:|---:|---:|")
    for path in models:
        shapes = {name: value.shape for name, value in np.load(path.with_suffix(".npz")).items()}
        reports = [ipuc.compile(path, shapes=shapes, inplace=on).report() for on in (False, True)]
        keys = ("peak_tile_bytes", "peak_total_bytes")
        cells = [f"{report['memory'][key]:,}" for key in keys for report in reports]
        print(f"| {path.stem} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
