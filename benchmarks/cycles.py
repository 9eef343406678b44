"""Prints the cycle estimates beside published measurements of real IPUs, as Markdown tables.

    .venv/bin/python benchmarks/cycles.py [build/models/resnet50.onnx]

docs/cost-model.md names the sources of the measurements.
"""

from pathlib import Path

import click
import numpy as np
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

RESNET_SAMPLES_PER_SECOND = {
    "float32": {1: 1796, 2: 2356, 4: 2957, 8: 3377, 16: 3903},
    "float16": {1: 3653, 2: 5466, 4: 7438, 8: 9805, 16: 11825, 32: 14240, 64: 16084},
}
"""By type and batch size, on a C600. The float16 runs have half partials."""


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
    errors = [f"{estimates[rows] / cycles - 1:+.1%}" for rows, cycles in VERTEX_CYCLES.items()]
    rows = [["Measured", *VERTEX_CYCLES.values()], ["Estimated", *estimates.values()]]
    print_table(["N", *VERTEX_CYCLES], [*rows, ["Error", *errors]])


def print_matmuls() -> None:
    rows, errors = [], []
    for (dtype, size), published in MATMUL_TFLOPS.items():
        weight, cells = np.eye(size, dtype=dtype), []
        for columns, tflops in zip(COLUMNS, published, strict=False):
            estimate = 2 * size**2 * columns * BOW.clock_hz / matmul_cycles(weight, columns) / 1e12
            errors.append(tflops / estimate - 1)
            cells.append(f"{estimate:.3g} / {tflops}")
        rows.append([f"{dtype}, {size}", *cells, *[""] * (len(COLUMNS) - len(cells))])
    print_table(["Type, m", *(f"n = {columns}" for columns in COLUMNS)], rows)
    median, worst = np.median(np.abs(errors)), np.abs(errors).max()
    print(f"Error in cycles: {median:.0%} in the median, {worst:.0%} at worst.\n")


def print_resnet(model: Path) -> None:
    rows = []
    for dtype, by_batch in RESNET_SAMPLES_PER_SECOND.items():
        for batch, rate in by_batch.items():
            report = ipuc.compile(
                model, dims={"batch": batch}, target=C600, precision=dtype, partials=dtype
            ).report()
            estimate, measured = report["cycles"]["total"], round(C600.clock_hz * batch / rate)
            error = f"{estimate / measured - 1:+.0%}"
            rows.append([f"{dtype}, {batch}", f"{measured:,}", f"{estimate:,}", error])
    print_table(["Type, batch", "Measured", "Estimated", "Error"], rows)


@click.command(help=__doc__)
@click.argument("resnet", required=False, type=click.Path(exists=True, path_type=Path))
def main(resnet: Path | None) -> None:
    print_vertex()
    print_matmuls()
    if resnet is not None:
        print_resnet(resnet)


if __name__ == "__main__":
    main()
