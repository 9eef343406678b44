"""Measures the two slowest kinds of compilation, beside another version of ipuc.

.venv/bin/python benchmarks/building.py build/models/bert-train.onnx build/models/smollm2.onnx
"""

import sys
import time
from pathlib import Path

import click
from processes import in_new_process
from tables import print_table

EXISTING = click.Path(exists=True, path_type=Path)


def _seconds(kind: str, model: Path, folder: Path | None) -> float:
    """The time to import ipuc and compile. `folder` holds the package to import."""
    if folder is not None:
        sys.path.insert(0, str(folder))
    start = time.perf_counter()
    import ipuc

    if kind == "generator":
        ipuc.Generator(model, 256)
    else:
        step = {"loss": "loss", "optimizer": ipuc.Adam(1e-4), "loss_scaling": 1}
        sizes = {"dims": {"batch": 4, "seq": 128}, "ipus": 4, "micro_batches": 32}
        ipuc.compile(model, precision="float16", **step, **sizes)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.argument("training", type=EXISTING)
@click.argument("decoder", type=EXISTING)
@click.option("--other", type=EXISTING, help="A folder whose `ipuc` is another version's checkout.")
@click.option("--rounds", default=3, show_default=True, help="Each time is the best of so many.")
def main(training: Path, decoder: Path, other: Path | None, rounds: int) -> None:
    def row(kind: str, model: Path) -> list[str]:
        folders = [None, other] if other else [None]
        turns = [[in_new_process(_seconds, kind, model, x) for x in folders] for _ in range(rounds)]
        ours, *theirs = map(min, zip(*turns, strict=True))
        compared = [cell for x in theirs for cell in (f"{x:.1f} s", f"{ours / x:.2f}")]
        return [f"{model.stem}, as a {kind}", f"{ours:.1f} s", *compared]

    cases = ("training pipeline", training), ("generator", decoder)
    head = ["", "ipuc", *(("The other", "Ratio") if other else ())]
    print_table(head, (row(*case) for case in cases))


if __name__ == "__main__":
    main()
