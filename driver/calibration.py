"""Measures a model's activations on sample inputs, from which float8 takes its scales."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ..dialects.ipu import GraphBuilder
from ..dialects.module import node_of
from ..errors import CompileWarning, InvalidInputError
from .executable import Executable
from .numpy_files import parse_numpy, read_data
from .option_kinds import Sample
from .options import DECLARATIONS, Options
from .pipeline import PHASES, Stage, no_hook
from .running import Task, run_tasks, tasks_of

PASS = "ipu-convert-to-float8"
_PROBE = "Largest___"


def calibrated(stage: Stage, module: ModuleOp, options: Options) -> Task:
    """Returns the stage of `PASS`, given the largest activations of the module that it is to take.

    They come from running a copy of the module in float16, which need not fit the tiles.
    """
    from ..passes.ipu import convert_to_float8 as float8  # passes are imported at their first use

    float8.check_float8(module, options.loss)
    probe = module.clone()
    if not (activations := float8.activations_of(probe)):
        return stage
    nodes = [node_of(x.op) for x in activations]
    for number, x in enumerate(activations):
        graph = GraphBuilder(InsertPoint.at_end(probe.body.block), probe.location)
        graph.output(f"{_PROBE}{number}", graph.tensor(x).map("abs").max())
    with warnings.catch_warnings(action="ignore", category=CompileWarning):
        tasks, quiet = tasks_of(PHASES, options), replace(options, explain_inplace=False)
        program = Executable(run_tasks(tasks[tasks.index(stage) + 1 :], probe, quiet, no_hook))
    largest = np.zeros(len(activations))
    for sample in options.sample_inputs:
        try:
            results = program.run(_inputs(sample, list(program.inputs)))
        except InvalidInputError as error:
            raise InvalidInputError(f"{DECLARATIONS['sample_inputs']}: {error}") from None
        found = [np.max(results[f"{_PROBE}{number}"]) for number in range(len(nodes))]
        largest = np.maximum(largest, found)
    if (bad := np.flatnonzero(~np.isfinite(largest))).size:
        raise InvalidInputError(
            f"{DECLARATIONS['sample_inputs']}: {nodes[bad[0]]} is not finite in float16, so it "
            "cannot be scaled"
        )
    return replace(stage, given=float8.IpuConvertToFloat8(largest=tuple(largest.tolist())))


def _inputs(sample: Sample, names: list[str]) -> Mapping[str, Any]:
    if isinstance(sample, tuple):
        if len(sample) != len(names):
            raise InvalidInputError(f"expected the inputs {names}, not {len(sample)} arrays")
        return dict(zip(names, sample, strict=True))
    if not isinstance(sample, Path):
        return sample
    if not isinstance(arrays := parse_numpy(read_data(sample), sample), list):
        raise InvalidInputError(f"{sample} must be an .npz file, with an array for each input")
    return dict(arrays)
