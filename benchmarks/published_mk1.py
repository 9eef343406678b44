"""Prints the estimates beside the measurements of an mk1 in arXiv 1912.03413, as Markdown tables.

.venv/bin/python benchmarks/published_mk1.py
"""

import numpy as np
from tables import print_table
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc import tile
from ipuc.dialects import ipu
from ipuc.target import TARGETS

MK1 = TARGETS["mk1"]

BATCHES = (1, 8, 32)
CONVOLUTION_TFLOPS = {
    (3, 56, 64, 64, 1): (34.44, 65.21, 73.43),
    (1, 56, 64, 256, 1): (27.48, 51.39, 58.55),
    (3, 28, 128, 128, 1): (29.82, 53.89, 58.13),
    (1, 14, 256, 1024, 1): (20.65, 45.20, 60.92),
    (3, 7, 512, 512, 1): (22.52, 44.85, 52.71),
    (3, 14, 512, 512, 32): (10.28, 33.03, 45.69),
}
"""By kernel, side, input channels, output channels and groups, in float16 for `BATCHES`."""

SUM_MICROSECONDS = {
    (1, 1): 0.44,
    (1, 1216): 1.69,
    (1, 4864): 3.97,
    (1, 19456): 13.10,
    (1216, 1216): 1.97,
    (1216, 19456): 2.1,
}
"""By the tiles that hold the floats, and their number. Those on one tile set constants."""


def convolution_cycles(
    batch: int, kernel: int, side: int, inputs: int, outputs: int, groups: int
) -> int:
    """The estimated cycles of a convolution that is padded to keep its size."""
    module = ModuleOp([])
    graph = ipu.GraphBuilder(InsertPoint.at_end(module.body.block))
    x = graph.input("x", (batch, inputs, side, side), np.dtype(np.float16))
    weights = graph.constant(np.ones((outputs, inputs // groups, kernel, kernel), np.float16))
    border = [0, 0, kernel // 2, kernel // 2]
    padded = graph.pad(x, border, border)
    window = {"strides": (1, 1), "dilations": (1, 1), "groups": groups}
    graph.output("y", graph.op(ipu.ConvOp, padded, weights, **window))
    return ipuc.compile(module, target=MK1).report()["cycles"]["total"]


def sum_cycles(tiles: int, count: int) -> int:
    """The estimated cycles to sum `count` floats that lie evenly on so many tiles."""

    def total(x):
        shards = tile.tile_put_sharded(x, range(tiles))
        if tiles == 1:
            return tile.tile_map(tile.reduce_sum_p, shards, axes=(0,)).array
        return shards.array.sum()

    x = np.zeros((tiles, count // tiles), np.float32)
    return ipuc.jit(total, target=MK1).report(x)["cycles"]["total"]


def print_convolutions() -> list[float]:
    """Prints the errors in cycles of the convolutions, and returns them."""
    rows, errors = [], []
    for layer, rates in CONVOLUTION_TFLOPS.items():
        kernel, side, inputs, outputs, groups = layer
        flops = 2 * (kernel * side) ** 2 * inputs * outputs / groups
        for batch, tflops in zip(BATCHES, rates, strict=True):
            measured = batch * flops * MK1.clock_hz / (tflops * 1e12)
            errors.append(convolution_cycles(batch, *layer) / measured - 1)
        cells = (f"{error:+.0%}" for error in errors[-len(BATCHES) :])
        rows.append([", ".join(map(str, layer)), *cells])
    print_table(["Kernel, side, in, out, groups", *(f"Batch {n}" for n in BATCHES)], rows)
    return errors


def print_sums() -> list[float]:
    """Prints the cycles of the sums, and returns the errors of those across the chip."""
    rows, errors = [], []
    for (tiles, count), microseconds in SUM_MICROSECONDS.items():
        measured, estimate = microseconds * MK1.clock_hz / 1e6, sum_cycles(tiles, count)
        error = estimate / measured - 1
        errors += [error] if tiles > 1 else []
        rows.append(
            [f"{count:,}", f"{tiles:,}", f"{measured:,.0f}", f"{estimate:,}", f"{error:+.0%}"]
        )
    print_table(["Floats", "Tiles", "Measured", "Estimated", "Error"], rows)
    return errors


if __name__ == "__main__":
    print(f"The median error is {np.median(np.abs(print_convolutions())):.1%}.\n")
    print_sums()
