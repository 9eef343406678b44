"""Makes a command with replicas give each of its outputs once, when `mpiexec` starts it."""

import io
import os
from contextlib import redirect_stdout
from pathlib import Path

import click

from .._launcher import is_one_of_several_ranks
from .output_paths import OUTPUT_FOLDER, OUTPUT_PATH

_LEFT_TO_OTHERS = "ipuc.outputs_of_other_ranks"


def share_outputs(replicas: int) -> None:
    """Leaves printing to the first rank, and each output path to the first rank that names it.

    Without replicas a command ignores MPI, so each rank may have work of its own.
    """
    if replicas == 1 or not is_one_of_several_ranks():
        return
    from ..runtime.mpi import job_for

    context, job = click.get_current_context(), job_for(replicas)
    if _LEFT_TO_OTHERS in context.meta:
        return
    outputs = (p.name for p in context.command.params if p.type in (OUTPUT_PATH, OUTPUT_FOLDER))
    named = (context.params[name] for name in outputs if name)
    own = {None, *(os.path.realpath(path) for path in named if path is not None)}
    earlier = job.all_gather("starting the command", own)[: job.rank]
    context.meta[_LEFT_TO_OTHERS] = {output for of_rank in earlier for output in of_rank}
    if is_left_to_another_rank(None):
        context.with_resource(redirect_stdout(io.StringIO()))


def is_left_to_another_rank(output: Path | None) -> bool:
    """Whether another rank writes this file or folder. None stands for standard output."""
    left = click.get_current_context().meta.get(_LEFT_TO_OTHERS, ())
    return (output and os.path.realpath(output)) in left
