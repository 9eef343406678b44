"""Measures a model's tensors on sample inputs, for the passes that narrow their types."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects import ipu
from ..dialects.ipu import GraphBuilder
from ..dialects.types import Spec
from ..errors import CompileWarning, Error, InvalidInputError
from ..evaluator.conform import as_array
from ..runtime.mpi import job_for
from ..target.dtypes import Array
from ..utils.xdsl_internals import Snapshot
from .executable.executable import Executable
from .files.numpy_files import parse_numpy, read_data
from .options.declarations import DECLARATIONS, Options
from .options.kinds import Example, Sample
from .pipeline.edits import Slot
from .pipeline.phases import PHASES, Hook, no_hook
from .running import Task, configure, run_tasks, tasks_of
from .snapshots import Snapshots

_STREAM = "largest {}"


def wants_samples(task: Task) -> TypeGuard[Slot]:
    """Returns whether the task is a standard pass that samples can inform.

    Such a pass has `measured_values`, and its field `largest` takes their largest magnitudes.
    """
    is_standard = isinstance(task, Slot) and task.given is None
    return is_standard and hasattr(cast(Slot, task).definition, "measured_values")


def run_calibrated(
    tasks: Sequence[Task],
    module: ModuleOp,
    options: Options,
    hook: Hook,
    copy: Snapshot[ModuleOp] | None = None,
    own: Mapping[str, Options] | None = None,
) -> Snapshots:
    """Does what `run_tasks` does, and measures the samples for each pass that they can inform."""
    phases = Snapshots()
    for task in filter(wants_samples, tasks if options.sample_inputs else ()):
        at = tasks.index(task)
        phases |= run_tasks(tasks[:at], module, options, hook, copy, own)
        tasks, copy = [_calibrated(task, module, options), *tasks[at + 1 :]], None
    return phases | run_tasks(tasks, module, options, hook, copy, own)


def _calibrated(slot: Slot, module: ModuleOp, options: Options) -> Slot:
    """Returns the slot with its pass's `largest` measured, for the module that it is to take.

    The figures come from running a copy of the module as it is, which need not fit the tiles.
    """
    configured: Any = configure(slot, options)
    probe = module.clone()
    if not (values := configured.measured_values(probe)):
        return slot
    for number, value in enumerate(values):
        _store_largest(value, _STREAM.format(number))
    # Neither training nor a pipeline changes the values, so the copy is compiled without.
    plain = Options(pipeline=options.pipeline, ipus=options.ipus, outputs=options.outputs)
    tasks = tasks_of(PHASES, plain)
    with warnings.catch_warnings(action="ignore", category=CompileWarning):
        snapshots = run_tasks(tasks[tasks.index(slot) + 1 :], probe, plain, no_hook)
    program, found = Executable(snapshots, options.seed), list[list[float]]()
    for sample in options.sample_inputs:
        try:
            for results in _runs(program, sample):
                streams = (results[_STREAM.format(number)] for number in range(len(values)))
                found.append([float(np.max(items, initial=-1)) for items in streams])
        except Error as error:
            if not isinstance(sample, Example):  # which need only have the right types
                raise InvalidInputError(f"{DECLARATIONS['sample_inputs']}: {error}") from None
    ranks = job_for(program.replicas).all_gather("measuring the samples", found)
    if not (found := [run for of_rank in ranks for run in of_rank]):
        return slot
    return replace(slot, given=replace(configured, largest=tuple(np.max(found, 0).tolist())))


def _store_largest(value: SSAValue, stream: str) -> None:
    """Sends the host the largest finite magnitude in `value`, or -1 if no element is finite."""
    graph = GraphBuilder.after(value)
    sizes = graph.tensor(value).map("abs").widen()
    graph.ops(ipu.HostStoreOp, (sizes < np.inf).where(sizes, -1).max(), stream=stream)


def _runs(program: Executable, sample: Sample) -> Iterator[Mapping[str, Any]]:
    """Runs the program on a sample, once for each micro-batch or replica in it."""
    held = {name: Spec(x.shape, x.dtype) for name, x in program.state().items()}
    given, specs = _by_name(sample, list(program.inputs)), program.inputs | held
    own_axes = len(program.replica_axis)
    if isinstance(sample, Example):
        given = {name: _with_rows(x, specs.get(name), own_axes) for name, x in given.items()}
    batches = {name: _batches(x, specs.get(name), own_axes) for name, x in given.items()}
    for number in range(max(map(len, batches.values()), default=1)):
        inputs = {name: each[number % len(each)] for name, each in batches.items()}
        program.set_state({name: inputs.pop(name) for name in held if name in inputs})
        yield program.run(inputs)


def _with_rows(example: Array, spec: Spec | None, replica_axes: int) -> Array:
    """Returns an example for another batch than the program's, with its rows repeated to fill it.

    For a batch of 4, the rows [a, b, c] give [a, b, c, a], and [a, b, c, d, e] give two batches.
    """
    shape = () if spec is None else spec.shape[replica_axes:]
    if not (shape and shape[0] and example.ndim and example.size) or example.shape[1:] != shape[1:]:
        return example
    return np.resize(example, (-(-len(example) // shape[0]), *shape))


def _batches(value: Any, spec: Spec | None, replica_axes: int) -> list[Any]:
    """Returns `value` as arrays of the shape `spec`, or unchanged for a run to take or refuse.

    For 2 replicas of `[4, 8]`, a `[2, 3, 4, 8]` gives six arrays, each the same for both replicas.
    A `[1, 8]`, as a rebatched model's example is, gives one.
    """
    if spec is None or not hasattr(value, "shape"):
        return [value]
    shape = spec.shape[replica_axes:]
    extra = max(len(value.shape) - len(shape), 0)
    leading, own = tuple(value.shape[:extra]), tuple(value.shape[extra:])
    if own not in (shape, (1, *shape[1:])) or 0 in leading:
        return [value]
    array = as_array("a sample must hold arrays", value)
    return [np.broadcast_to(array[index], spec.shape) for index in np.ndindex(leading)]


def _by_name(sample: Sample, names: list[str]) -> Mapping[str, Any]:
    if isinstance(sample, tuple):
        if len(sample) != len(names):
            raise InvalidInputError(f"expected the inputs {names}, not {len(sample)} arrays")
        return dict(zip(names, sample, strict=True))
    if not isinstance(sample, Path):
        return sample
    if not isinstance(arrays := parse_numpy(read_data(sample), sample), list):
        raise InvalidInputError(f"{sample} must be an .npz file, with an array for each input")
    return dict(arrays)
