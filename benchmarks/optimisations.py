"""Prints a Markdown table of what each optimisation saves, in float16 with half partials.

.venv/bin/python benchmarks/optimisations.py build/models/{resnet50,minilm,distilgpt2}.onnx
"""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import click
from measure import shapes_of
from tables import print_table

import ipuc

PASSES = (
    "ipu-fold-operand-scales",
    "ipu-merge-products",
    "vertex-fuse-elementwise",
    "vertex-share-syncs",
)


def cycles(job: tuple[str | None, Path]) -> int:
    """The estimated cycles of a model, compiled without one pass or with all."""
    left_out, path = job
    passes = ipuc.pipeline().without(left_out) if left_out else None
    options = {"precision": "float16", "partials": "float16", "pipeline": passes}
    return ipuc.compile(path, shapes=shapes_of(path), **options).report()["cycles"]["total"]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(models: tuple[Path, ...]) -> None:
    jobs = list(product((None, *PASSES), models))
    with ProcessPoolExecutor() as pool:
        found = dict(zip(jobs, pool.map(cycles, jobs), strict=True))
    rows = [["Cycles with all passes", *(f"{found[None, path]:,}" for path in models)]]
    rows += [
        [
            f"`{name}` saves",
            *(f"{1 - found[None, path] / found[name, path]:.1%}" for path in models),
        ]
        for name in PASSES
    ]
    print_table(["", *(path.stem for path in models)], rows)


if __name__ == "__main__":
    main()
