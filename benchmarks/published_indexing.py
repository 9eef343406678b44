"""Prints the estimates for gathers and scatter-adds beside measurements of a Bow.

    .venv/bin/python benchmarks/published_indexing.py

The measurements are a regular part of the grid that Graphcore publishes, under the MIT licence, in
`ipu-speed-advantage/precomputed_results` of its repository Gradient-Pytorch-Geometric. A gather
takes O rows from a float32 table [I, F]. A scatter adds the I rows of [I, F] into zeros [O, F].
The indices are random, and known only at run time.
"""

from collections.abc import Callable

import numpy as np
from tables import print_table
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.dialects.ipu import GraphBuilder, Tensor
from ipuc.dialects.ipu.indexing import ScatterOp

LOOP_CYCLES = 340
"""What each measurement seems to include for the loop that repeats the op."""
HELD_OUT_WIDTH = 64
"""The width whose figures set no constant."""
OUTPUTS = (32, 128, 512, 2048, 8192, 32768)
MEASURED = {
    "gather": {
        (16, 16): (1389, 1598, 1638, 1772, 2128, 3169),
        (16, 64): (1584, 1735, 1784, 2009, 2626, 4072),
        (16, 256): (3534, 3835, 5114, 2555, 3496, 5696),
        (16, 1024): (6476, 4076, 5456, 5751, 8695, 8847),
        (16, 4096): (6807, 7029, 6597, 6557, 10867, 19331),
        (64, 16): (1527, 1694, 1752, 2162, 3261, 7145),
        (64, 64): (1642, 1895, 2103, 2705, 4126, 8826),
        (64, 256): (5288, 5169, 2632, 3671, 6007, 11810),
        (64, 1024): (5942, 7611, 6310, 8461, 8812, 17706),
        (64, 4096): (6868, 8824, 10140, 12403, 19271, 30033),
        (256, 16): (1680, 1805, 2243, 3306, 7214, 21865),
        (256, 64): (1829, 2102, 2739, 4310, 8885, 23844),
        (256, 256): (2214, 2505, 3487, 5730, 11624, 29752),
        (256, 1024): (7192, 9089, 5024, 9215, 16851, 38176),
        (256, 4096): (7299, 8057, 13846, 21535, 31083, 61394),
    },
    "scatter": {
        (16, 16): (2503, 2641, 2759, 2931, 3353, 5209),
        (16, 64): (2965, 3181, 3482, 4032, 4937, 6813),
        (16, 256): (3268, 3512, 4034, 4996, 7463, 13191),
        (16, 1024): (3956, 4191, 5205, 6935, 11341, 22102),
        (16, 4096): (4809, 6285, 7234, 10853, 19597, 37619),
        (64, 16): (2707, 2828, 2973, 3347, 5120, 12352),
        (64, 64): (3182, 3489, 4053, 4980, 6771, 13984),
        (64, 256): (3567, 4119, 5069, 7572, 13119, 20336),
        (64, 1024): (4222, 5356, 7174, 11378, 23032, 45389),
        (64, 4096): (6761, 7684, 11148, 19771, 39527, 77713),
        (256, 16): (2840, 2976, 3414, 5217, 12304, 40695),
        (256, 64): (3519, 4342, 5089, 6933, 14231, 42507),
        (256, 256): (4197, 5110, 8413, 13299, 20579, 49830),
        (256, 1024): (5920, 7633, 11768, 23446, 45918, 75078),
        (256, 4096): (12862, 14806, 20844, 40237, 85595, 172919),
    },
}
"""By op, F and I, the cycles for each O of `OUTPUTS`."""


def gather(graph: GraphBuilder, rows: Tensor, outputs: int) -> Tensor:
    return graph.gather(rows, graph.input("indices", (outputs,), np.int32))


def scatter(graph: GraphBuilder, rows: Tensor, outputs: int) -> Tensor:
    zeros = graph.full((outputs, rows.shape[1]), 0, rows.dtype)
    indices = graph.input("indices", rows.shape[:1], np.int32)
    return graph.op(ScatterOp, zeros, indices, rows, axis=0, combiner="add")


def estimate(
    op: Callable[[GraphBuilder, Tensor, int], Tensor], inputs: int, width: int, outputs: int
) -> int:
    """The estimated cycles of one turn of the measured loop."""
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    graph.output("y", op(graph, graph.input("rows", (inputs, width), np.float32), outputs))
    return LOOP_CYCLES + ipuc.compile(module, target="bow").report()["cycles"]["total"]


def print_indexing() -> dict[str, list[float]]:
    """Prints a table for each op, and returns its signed relative errors at the held-out width."""
    errors: dict[str, list[float]] = {}
    for op in (gather, scatter):
        name, rows = op.__name__, []
        errors[name] = []
        for (width, inputs), published in MEASURED[name].items():
            pairs = [
                (estimate(op, inputs, width, outputs), measured)
                for outputs, measured in zip(OUTPUTS, published, strict=True)
            ]
            rows.append([f"{width}, {inputs}", *(f"{a:,} / {b:,}" for a, b in pairs)])
            if width == HELD_OUT_WIDTH:
                errors[name] += [ours / theirs - 1 for ours, theirs in pairs]
        print_table([f"{name.capitalize()}: F, I", *(f"O = {n}" for n in OUTPUTS)], rows)
    return errors


if __name__ == "__main__":
    for name, signed in print_indexing().items():
        print(f"{name} at F = {HELD_OUT_WIDTH}: the median error is", end=" ")
        print(f"{np.median(np.abs(signed)):.0%}, from {min(signed):+.0%} to {max(signed):+.0%}.")
