"""Ranks ops on tiny, thin and long shapes by how far their estimate lies above an even spread.

    .venv/bin/python benchmarks/cliffs.py [--worst 20] [OP ...]

An op's floor is one launch, one sync, and its share of the work and the bytes if all tiles took
equal parts: the cycles that the table below gives for an element, and the exchange of its operands
and results. No program reaches it, so the ratio ranks the cases and is no target.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click
import numpy as np
import onnx
from onnx import helper, numpy_helper
from tables import print_table

import ipuc
from ipuc.target import Target

Shape = tuple[int, int]
SHAPES = [(1, 64), (64, 64), (1, 49152), (49152, 1), (16384, 3), (3, 16384), (1, 1 << 20)]


class Family(NamedTuple):
    """An ONNX op on a float32 matrix, which stands for the ops that lower as it does."""

    op: str
    element_cycles: float
    """A tile's cycles for each element of the matrix."""
    operands: Callable[[int, int], list[Any]] = lambda rows, columns: []
    """The further operands for a shape: arrays are inputs, and lists or numbers constants."""
    attributes: dict[str, Any] | None = None
    spatial: bool = False
    """Whether the matrix is `[1, channels, positions]`."""
    results: int = 1


def floats(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)


def indices(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.int64)


FAMILIES = {
    "Add": Family("Add", 1.5, lambda r, c: [floats(c)]),
    "Erf": Family("Erf", 41),
    "Pow": Family("Pow", 312, lambda r, c: [floats(r, c)]),
    "Sin": Family("Sin", 500),
    "Cast": Family("Cast", 2, attributes={"to": onnx.TensorProto.INT32}),
    "ReduceSum": Family("ReduceSum", 0.5, lambda r, c: [[1]]),
    "ReduceSum, columns": Family("ReduceSum", 0.5, lambda r, c: [[0]]),
    "ArgMax": Family("ArgMax", 10, attributes={"axis": 1}),
    "Softmax": Family("Softmax", 6),
    "LogSoftmax": Family("LogSoftmax", 8),
    "LayerNormalization": Family("LayerNormalization", 4.5, lambda r, c: [floats(c)]),
    "CumSum": Family("CumSum", 2, lambda r, c: [1]),
    "TopK, 50": Family("TopK", 60, lambda r, c: [[min(c, 50)]], results=2),
    "TopK, all": Family("TopK", 160, lambda r, c: [[c]], results=2),
    "Transpose": Family("Transpose", 1),
    "Concat": Family("Concat", 0, lambda r, c: [floats(r, c)], {"axis": 1}),
    "Slice, step 2": Family("Slice", 0, lambda r, c: [[0], [c], [1], [2]]),
    "Pad": Family("Pad", 0, lambda r, c: [[1, 1, 1, 1]]),
    "Gather, rows": Family("Gather", 1, lambda r, c: [indices(r)]),
    "Gather, columns": Family("Gather", 1, lambda r, c: [indices(c)], {"axis": 1}),
    "GatherElements": Family("GatherElements", 20, lambda r, c: [indices(r, c)], {"axis": 1}),
    "ScatterElements": Family(
        "ScatterElements", 20, lambda r, c: [indices(r, c), floats(r, c)], {"axis": 1}
    ),
    "MatMul, by a vector": Family("MatMul", 0.5, lambda r, c: [floats(c, 1)]),
    "MaxPool": Family(
        "MaxPool", 4.5, attributes={"kernel_shape": [3], "pads": [1, 1]}, spatial=True
    ),
    "Conv": Family("Conv", 1.5, lambda r, c: [floats(1, r, 3)], {"pads": [1, 1]}, spatial=True),
}


def model_of(family: Family, shape: Shape) -> tuple[onnx.ModelProto, int]:
    """A model of the one op, and the bytes of its inputs."""
    first = floats(1, *shape) if family.spatial else floats(*shape)
    operands = {f"x{n}": x for n, x in enumerate([first, *family.operands(*shape)])}
    arrays = {name: x for name, x in operands.items() if isinstance(x, np.ndarray)}
    results = [f"y{n}" for n in range(family.results)]
    graph = helper.make_graph(
        [helper.make_node(family.op, list(operands), results, **family.attributes or {})],
        family.op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(np.array(x), n) for n, x in operands.items() if n not in arrays],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    return onnx.shape_inference.infer_shapes(model), sum(x.nbytes for x in arrays.values())


def measure(name: str, target: Target) -> Iterator[tuple[float, list[str]]]:
    family = FAMILIES[name]
    for shape in SHAPES:
        model, size = model_of(family, shape)
        cycles = ipuc.compile(model, host_fallback=False).report()["cycles"]["total"]
        work = family.element_cycles * math.prod(shape) + 2 * size / target.exchange_bytes_per_cycle
        floor = target.launch_cycles + target.sync_cycles + work / target.tiles
        figures = [f"{cycles:,}", f"{floor:,.0f}", f"{cycles / floor:.1f}"]
        yield cycles / floor, [name, str(list(shape)), *figures]


@click.command()
@click.argument("ops", nargs=-1)
@click.option("--worst", default=20, help="How many cases to print.")
def main(ops: tuple[str, ...], worst: int) -> None:
    names = [name for name, family in FAMILIES.items() if not ops or family.op in ops]
    cases = sorted((case for name in names for case in measure(name, Target())), reverse=True)
    print_table(["Op", "Shape", "Cycles", "Floor", "Ratio"], (row for _, row in cases[:worst]))


if __name__ == "__main__":
    main()
