"""Prints the peak memory of models with and without in-placing, as a Markdown table.

    .venv/bin/python benchmarks/inplacing.py build/models/{resnet50,minilm}.onnx

Each model takes its input shapes from the .npz file beside it, which get_models.py writes.
"""

from pathlib import Path

import click
from measure import shapes_of
from tables import print_table

import ipuc


@click.command()
@click.argument("models", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(models: tuple[Path, ...]) -> None:
    rows = []
    for path in models:
        shapes = shapes_of(path)
        reports = [ipuc.compile(path, shapes=shapes, inplace=on).report() for on in (False, True)]
        keys = ("peak_tile_bytes", "peak_total_bytes")
        cells = [f"{report['memory'][key]:,}" for key in keys for report in reports]
        rows.append([path.stem, *cells])
    print_table(["Model", "Fullest tile, without", "with", "All tiles, without", "with"], rows)


if __name__ == "__main__":
    main()
