"""What `ipuc run` does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from ..dialects.types import Spec
from ..driver.compiler import compile_module
from ..driver.executable import Executable
from ..driver.inputs import check_names, conform
from ..driver.options import Options
from ..driver.source import load_module, port_names, stream_names
from ..errors import InvalidInputError
from ..report.plain import plain
from ..target.dtypes import Array
from .tensor_files import random_inputs, read_inputs

_SHOWN_ELEMENTS = 24


def prepare(
    model: Path, options: Options, input_files: Sequence[str], draw: bool, stream_items: int
) -> tuple[Executable, dict[str, Array]]:
    """Compiles for the shapes in the input files. With `draw`, the other inputs are random."""
    module = load_module(model, options)
    streams = stream_names(module)
    names = port_names(module, "input") + streams
    if names and not input_files and not draw:
        raise InvalidInputError(
            f"the model takes {', '.join(map(repr, names))}: "
            "give -i NAME=FILE.npy, -i FILE.npz or --random-inputs"
        )
    given = read_inputs(input_files, names)
    check_names(given, names, complete=not draw)
    shapes = {name: array.shape for name, array in given.items() if name not in streams}
    executable = compile_module(module, replace(options, shapes=shapes | dict(options.shapes)))
    specs = executable.inputs | {
        name: Spec((stream_items, *shape), dtype)
        for name, (shape, dtype) in executable.streams.items()
    }
    drawn = random_inputs({n: spec for n, spec in specs.items() if n not in given}, options.seed)
    return executable, conform(given | drawn, executable.inputs, executable.streams)


def show(outputs: Mapping[str, Array], values: bool) -> None:
    for name, array in outputs.items():
        click.echo(f"{plain(name)}: {array.dtype} {list(array.shape)}")
        if values:
            edge = 3 if array.ndim < 4 else 1
            click.echo(np.array2string(array, 100, threshold=_SHOWN_ELEMENTS, edgeitems=edge))


def agrees_with_reference(
    model: Path, inputs: Mapping[str, Array], outputs: Mapping[str, Array], tolerance: float | None
) -> bool:
    from .compare import compare, reference_outputs  # it imports onnx, which IR input need not

    engine, expected = reference_outputs(model, inputs, list(outputs))
    results = {name: compare(array, expected[name], tolerance) for name, array in outputs.items()}
    for name, (agrees, verdict) in results.items():
        click.echo(
            f"{plain(name)} {'agrees with' if agrees else 'DIFFERS from'} {engine}: {verdict}"
        )
    return all(result.agrees for result in results.values())
