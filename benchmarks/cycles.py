"""Prints the estimates beside published measurements of real IPUs, as Markdown tables.

    .venv/bin/python benchmarks/cycles.py [build/models]

The folder is where get_models.py has written the `MODELS`. It needs the extra `transformers`,
and takes about ten minutes. docs/reference/measurements.md names the sources of the measurements.
"""

from pathlib import Path

import click
import numpy as np
from published_indexing import print_indexing
from published_mk1 import print_convolutions, print_sums
from published_training import print_shipped, print_training, report_of
from tables import print_table
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.codelets.conv import ConvPartial1x1Out
from ipuc.dialects.ipu import GraphBuilder
from ipuc.target import TARGETS

BOW, C600 = TARGETS["bow"], TARGETS["c600"]

VERTEX_CYCLES = {32: 461.3, 64: 584, 128: 845.3, 256: 1352, 512: 2381.3, 1024: 4424, 2048: 8525.3}
"""By N, for half [N, 16] x [16, 16] on one tile of a Bow."""

COLUMNS = (4, 16, 64, 256, 1024, 2048, 4096, 8192, 16384)
MATMUL_TFLOPS = {
    ("float16", 1024): (6.1, 20, 46, 89, 120, 153, 180, 206, 223),
    ("float16", 4096): (18, 61, 130, 175, 210, 224, 230, 230),
    ("float32", 2048): (5.7, 18, 34, 45, 53, 57, 59, 60),
    ("float32", 8192): (7.7, 25, 49, 56, 54),
}
"""By type and m, for [m, m] x [m, n] on a Bow, with n from `COLUMNS`."""

MODELS = ("resnet50-any-batch", "swin", "bert-large-start", "bert-large-end")
BATCHES = (1, 2, 4, 8, 16, 32, 64, 90, 96)
HALF = {"precision": "float16", "partials": "float16"}
RESNET_RUNS = {
    "float32": ({}, (1796, 2356, 2957, 3377, 3903)),
    "float16": (HALF, (3653, 5466, 7438, 9805, 11825, 14240, 16084, 17105, 16790)),
    "float8": (
        HALF | {"precision": "float8"},
        (4126, 6499, 9334, 13313, 16334, 19667, 22886, 24962, 23695),
    ),
    "float16, 32 tiles for I/O": (
        HALF | {"tiles": 1440},
        (3529, 5284, 7030, 9307, 11393, 13593, 15249, 16470),
    ),
}
"""The options, and the samples a second on a C600 for `BATCHES`. The larger ones overflowed."""

SWIN = HALF | {"target": C600, "approximate_gelu": True}, 24 * C600.clock_hz / 6802
"""The options of Swin-Tiny at batch 24, and its measured cycles."""
_SETS_START = 15_000
"""The products that take fewer cycles than this have set `product_cycles`."""

CODE_BYTES = {
    "bert-large-start": (9.7e6, 12.8e6, 15.5e6, 16.5e6),
    "bert-large-end": (8.1e6, 12.6e6, 12.3e6, 16.3e6),
}
"""Poplar's vertex code, vertex state, exchange code and control code, on all tiles."""


def vertex_cycles(rows: int) -> int:
    """The estimated cycles of the vertex that `VERTEX_CYCLES` measures, for N = `rows`."""
    half = np.dtype(np.float16)
    vertex = ConvPartial1x1Out(half, half, units=16, load=4)
    return BOW.launch_cycles + vertex.cycles(BOW, [(rows, 1, 16), (1, 16, 16)], [])


def matmul_cycles(weight: np.ndarray, columns: int) -> int:
    """The estimated cycles of `weight @ x` on a Bow. Raises OutOfMemoryError if it does not fit."""
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    x = graph.input("x", (len(weight), columns), weight.dtype)
    graph.output("y", graph.constant(weight) @ x)
    return ipuc.compile(module, target=BOW, partials="float16").report()["cycles"]["total"]


def print_vertex() -> None:
    estimates = {rows: vertex_cycles(rows) for rows in VERTEX_CYCLES}
    errors = [estimates[rows] / cycles - 1 for rows, cycles in VERTEX_CYCLES.items()]
    rows = [["Measured", *VERTEX_CYCLES.values()], ["Estimated", *estimates.values()]]
    print_table(["N", *VERTEX_CYCLES], [*rows, ["Error", *(f"{e:+.1%}" for e in errors)]])


def print_matmuls() -> list[float]:
    """Prints the table of products, and returns the errors of those that set no constant."""
    rows, errors = [], []
    for (dtype, size), published in MATMUL_TFLOPS.items():
        weight, cells = np.eye(size, dtype=dtype), []
        for columns, tflops in zip(COLUMNS, published, strict=False):
            estimate = 2 * size**2 * columns * BOW.clock_hz / matmul_cycles(weight, columns) / 1e12
            if 2 * size**2 * columns * BOW.clock_hz / (tflops * 1e12) >= _SETS_START:
                errors.append(tflops / estimate - 1)
            cells.append(f"{estimate:.3g} / {tflops}")
        rows.append([f"{dtype}, {size}", *cells, *[""] * (len(COLUMNS) - len(cells))])
    print_table(["Type, m", *(f"n = {columns}" for columns in COLUMNS)], rows)
    return errors


def print_resnet(folder: Path) -> list[float]:
    errors, speeds, verdicts = [], [], []
    for name, (options, rates) in RESNET_RUNS.items():
        speeds.append([name, *[""] * len(BATCHES)])
        verdicts.append([name])
        for n, batch in enumerate(BATCHES):
            report = report_of(
                folder / f"{MODELS[0]}.onnx", dims={"batch": batch}, target=C600, **options
            )
            verdict = report["memory"]["verdict"]
            verdicts[-1].append(verdict if n < len(rates) else f"**{verdict}**")
            if n < len(rates):
                errors.append(rates[n] / report["time"]["samples_per_second"] - 1)
                speeds[-1][n + 1] = f"{errors[-1]:+.0%}"
    print_table(["Batch", *BATCHES], speeds)
    print_table(["Batch", *BATCHES], verdicts)
    return errors


def print_swin(folder: Path) -> list[float]:
    options, measured = SWIN
    report = report_of(folder / "swin.onnx", **options)
    error = (estimate := report["cycles"]["total"]) / measured - 1
    cells = f"{measured:,.0f}", f"{estimate:,}", f"{error:+.0%}", report["memory"]["verdict"]
    head = ["In float16", "Measured", "Estimated", "Error", "Verdict"]
    print_table(head, [["Swin-Tiny, batch 24, C600", *cells]])
    return [error]


def print_code(folder: Path) -> None:
    rows = []
    for model, totals in CODE_BYTES.items():
        memory = report_of(folder / f"{model}.onnx", **HALF)["memory"]
        ours = [*memory["code"].values(), memory["code_bytes"]]
        theirs = np.array([*totals, sum(totals)]) / BOW.tiles
        cells = (f"{a / 1e3:.1f} / {b / 1e3:.1f}" for a, b in zip(ours, theirs, strict=True))
        rows.append([model, *cells, f"{ours[-1] / theirs[-1] - 1:+.0%}"])
    print_table(["kB", "Vertex code", "State", "Exchange", "Control", "All", "Error"], rows)


@click.command(help=__doc__)
@click.argument("folder", required=False, type=click.Path(exists=True, path_type=Path))
def main(folder: Path | None) -> None:
    print_vertex()
    errors = {"products": print_matmuls(), "convolutions": print_convolutions()}
    errors["sums"], indexing = print_sums(), print_indexing()
    errors |= {"gathers": indexing["gather"], "scatters": indexing["scatter"]}
    if folder is not None:
        errors["whole models, inference"] = print_resnet(folder) + print_swin(folder)
        print_code(folder)
    errors["whole models, training"] = print_training()
    print_shipped()
    sizes = {kind: np.abs(own) for kind, own in errors.items()}
    rows = ([kind, len(x), f"{np.median(x):.1%}", f"{x.max():.0%}"] for kind, x in sizes.items())
    print_table(["Kind of work", "Figures that set no constant", "Median error", "Worst"], rows)


if __name__ == "__main__":
    main()
