"""`ipuc run`: gathers the inputs, prints the outputs, and compares them with a reference."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import click
import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.entries import programs_of
from ..dialects.module import replicas_of
from ..dialects.presets import input_types, presets_of
from ..dialects.state import state_of
from ..dialects.traits import InputPort, InputStream
from ..dialects.types import Spec
from ..driver.compiler import compile_module
from ..driver.executable.executable import Executable
from ..driver.executable.inputs import check_names, conform, conform_host
from ..driver.executable.presets import preset_values
from ..driver.options.declarations import Options
from ..driver.pipeline.phases import PHASE_NAMES, Hook, phases_done
from ..driver.source import load_module, port_names
from ..driver.specialiser import Specialiser
from ..errors import InvalidInputError
from ..report.plain import plain
from ..runtime.mpi import job_for
from ..runtime.replicas import join, split
from .input_files import read_inputs
from .ranks import share_outputs
from .tensor_files import flatten, from_file, random_inputs, random_value
from .watch import Watch

_SHOWN_ELEMENTS = 24


def prepare(
    model: Path,
    options: Options,
    input_files: Sequence[str],
    draw: bool,
    stream_items: int,
    hook: Hook,
) -> tuple[Executable, dict[str, Any]]:
    """The model, compiled for the inputs in the files, and all of its inputs.

    With `draw`, inputs that no file gives are random. Of several entry points, the first runs.
    """
    module = programs_of(whole := load_module(model, options))[0]
    share_outputs(replicas_of(module))
    names = port_names(module, InputPort) + port_names(module, InputStream)
    required = [name for name in names if name not in (*presets_of(module), *state_of(module))]
    if required and not input_files and not draw:
        raise InvalidInputError(
            f"the model takes {', '.join(map(repr, required))}: "
            "give -i NAME=FILE.npy, -i FILE.npz, -i test_data_set_0 or --random-inputs"
        )
    given = local_slices(read_inputs_of(module, input_files, not draw), replicas_of(module))
    if module is whole:
        executable = Specialiser(module, options, hook).executable_for(given)
    else:
        executable = compile_module(whole, options, hook)
    return executable, complete_inputs(executable, given, stream_items, options.seed)


def read_inputs_of(module: ModuleOp, input_files: Sequence[str], complete: bool) -> dict[str, Any]:
    """The module's inputs that the files give. With `complete`, none may be missing."""
    types, presets = input_types(module), presets_of(module)
    names = list(dict.fromkeys([*types, *port_names(module, InputStream), *state_of(module)]))
    ordered = phases_done(module) < len(PHASE_NAMES)  # scheduling moves each input to its use
    given = read_inputs(input_files, names, types, ordered, [*presets, *state_of(module)])
    check_names(given, names, complete, [*presets, *state_of(module)])
    return given


def local_slices(values: Mapping[str, Any], replicas: int) -> dict[str, Any]:
    """The values, with each that is for all the replicas cut down to those of this MPI rank."""
    local = job_for(replicas).local_replicas(replicas)

    def is_for_all(value: Any) -> bool:
        has_axis = isinstance(cast(object, value), list) or getattr(value, "ndim", 0) > 0
        return has_axis and len(local) < replicas == len(value)

    return {n: x[local.start : local.stop] if is_for_all(x) else x for n, x in values.items()}


def of_all_replicas(values: Mapping[str, Any], executable: Executable) -> dict[str, Any]:
    """The values of this MPI rank's replicas, joined with those of the other ranks."""
    if (count := len(executable.local_replicas)) == executable.replicas:
        return dict(values)
    ranks = job_for(executable.replicas).all_gather("gathering results", split(values, count))
    return join([replica for rank in ranks for replica in rank])


def complete_inputs(
    executable: Executable, given: Mapping[str, Any], stream_items: int, seed: int
) -> dict[str, Any]:
    """All of the program's inputs: the `given` ones, converted, and random values for the rest.

    Fixed inputs and defaults have their own values, so that a reference is given those too.
    """
    axis, presets = executable.replica_axis, executable.presets
    given = preset_values(presets, axis) | dict(given)
    taken = {*executable.inputs, *executable.host_inputs}
    apart = (*presets, *executable.state())
    compiled_in = {name: given[name] for name in apart if name in given and name not in taken}
    # Each MPI rank draws for all the replicas, so that the values do not depend on the ranks.
    replicas = executable.replicas
    whole = (replicas,) if axis else ()
    specs = {
        name: Spec((*whole, *shape[len(axis) :]), dtype)
        for name, (shape, dtype) in executable.inputs.items()
    } | {
        name: Spec((*whole, stream_items, *shape), dtype)
        for name, (shape, dtype) in executable.streams.items()
    }
    drawn = random_inputs({n: spec for n, spec in specs.items() if n not in given}, seed)
    drawn = local_slices(drawn, replicas)
    on_host = executable.host_inputs
    for_tiles = {
        name: array for name, array in given.items() if name not in (*on_host, *compiled_in)
    }
    inputs: dict[str, Any] = conform(for_tiles | drawn, executable.inputs, executable.streams, axis)
    random = np.random.default_rng([seed, 1])
    for name, type in on_host.items():
        if name in given:
            value = from_file(given[name], type)
        elif axis:
            each = [random_value(type, random) for _ in range(replicas)]
            value = [each[replica] for replica in executable.local_replicas]
        else:
            value = random_value(type, random)
        inputs[name] = conform_host(name, value, type, axis)
    return inputs | compiled_in


def show(outputs: Mapping[str, Any], values: bool) -> None:
    """Prints each output's type and shape and, with `values`, some of its elements."""
    for name, array in flatten(outputs).items():
        if array is None:
            click.echo(f"{plain(name)}: empty")
            continue
        click.echo(f"{plain(name)}: {array.dtype} {list(array.shape)}")
        if values:
            edge = 3 if array.ndim < 4 else 1
            click.echo(np.array2string(array, 100, threshold=_SHOWN_ELEMENTS, edgeitems=edge))


def differing_outputs(
    reference: Path,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    tolerance: float | None,
    precision: str,
) -> list[str]:
    """Prints how each output compares with the reference's, and returns those that differ."""
    from ..evaluator.comparison import compare
    from .compare import reference_outputs  # it imports onnx, which IR input need not

    engine, expected = reference_outputs(reference, inputs, list(outputs))
    differing: list[str] = []
    for name, value in outputs.items():
        ours, theirs = flatten({name: value}), flatten({name: expected[name]})
        for part in ours | theirs:
            agrees, verdict = compare(ours.get(part), theirs.get(part), tolerance, precision)
            relation = "agrees with" if agrees else "DIFFERS from"
            click.echo(f"{plain(part)} {relation} {engine}: {verdict}")
            if not agrees:
                differing.append(name)
    return differing


def replicas_differ(
    replicas: int,
    reference: Path,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    tolerance: float | None,
    precision: str,
) -> bool:
    """Prints how each replica compares with the reference, and returns whether any differs."""
    differing = list[str]()
    slices = zip(split(inputs, replicas), split(outputs, replicas), strict=True)
    for replica, (given, found) in enumerate(slices):
        click.echo(f"replica {replica}:")
        differing += differing_outputs(reference, given, found, tolerance, precision)
    return bool(differing)


def rerun(
    model: Path, inputs: Mapping[str, Any], checked: bool, options: Options
) -> Mapping[str, Any]:
    """Compiles the model with `options` and runs it, without repeating warnings or IR dumps."""
    options = replace(options, explain_inplace=False, state={})
    with warnings.catch_warnings(action="ignore"):
        with Watch().compiling("looking for the first node to differ", options) as hook:
            specialiser = Specialiser(load_module(model, options), options, hook)
            executable = specialiser.executable_for(inputs)
        return executable.run(inputs, checked, check_overflow=False)  # the search wants the values
