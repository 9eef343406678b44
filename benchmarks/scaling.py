"""How the compile time grows with the nodes of a graph, and with the tiles of a chip.

.venv/bin/python benchmarks/scaling.py [build/models/resnet50.onnx]
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from measure import shapes_of
from onnx import ModelProto, TensorProto, helper, numpy_helper
from processes import in_new_process
from tables import print_table

import ipuc

WIDTH = 64


def _model(nodes: list[Any], weights: int) -> ModelProto:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, WIDTH])
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    values = np.random.default_rng(0).standard_normal((weights, WIDTH), np.float32)
    stored = [numpy_helper.from_array(row, f"w{number}") for number, row in enumerate(values)]
    return helper.make_model(helper.make_graph(nodes, "graph", [x], [y], stored))


def _layer(source: str, number: int) -> list[Any]:
    return [
        helper.make_node("Add", [source, f"w{number}"], [f"a{number}"]),
        helper.make_node("Tanh", [f"a{number}"], [f"t{number}"]),
    ]


def chain(nodes: int) -> ModelProto:
    """A model of `nodes` nodes, each of which reads the one before."""
    sources = ["x", *(f"t{number}" for number in range(nodes // 2 - 1))]
    return _model([n for i, source in enumerate(sources) for n in _layer(source, i)], nodes // 2)


def wide(nodes: int) -> ModelProto:
    """A model of about `nodes` nodes in parallel branches, which are all live at the end."""
    count = nodes // 2
    join = helper.make_node("Concat", [f"t{number}" for number in range(count)], ["y"], axis=0)
    return _model([*(n for i in range(count) for n in _layer("x", i)), join], count)


def _seconds(make: Callable[[Any], Any], size: Any, options: dict[str, Any]) -> float:
    ipuc.compile(chain(4))  # the imports
    model, start = make(size), time.process_time()
    ipuc.compile(model, **options)
    return time.process_time() - start


def compile_seconds(make: Callable[[Any], Any], size: Any, **options: Any) -> float:
    """The processor time to compile `make(size)`, in a new process that has no cached plans."""
    return in_new_process(_seconds, make, size, options)


def _pairs(model: Path | None) -> Iterator[tuple[str, list[float]]]:
    """The label of each experiment, with its compile times at the small and the large size."""
    for make in (chain, wide):
        seconds = [compile_seconds(make, nodes) for nodes in (2_000, 20_000)]
        yield f"{make.__name__.title()} graph, 2,000 to 20,000 nodes", seconds
    if model is not None:
        chips = (ipuc.Target(tiles=tiles, tile_bytes=6_389_760) for tiles in (147, 1472))
        seconds = [compile_seconds(str, model, target=c, shapes=shapes_of(model)) for c in chips]
        yield f"{model.stem}, 147 to 1,472 tiles", seconds


def print_scaling(model: Path | None) -> None:
    rows = ([name, f"{a:.1f} s", f"{b:.1f} s", f"{b / a:.1f}"] for name, (a, b) in _pairs(model))
    print_table(["Ten times as much", "Small", "Large", "Ratio"], rows)


@click.command(help=__doc__)
@click.argument("model", required=False, type=click.Path(exists=True, path_type=Path))
def main(model: Path | None) -> None:
    print_scaling(model)


if __name__ == "__main__":
    main()
