"""Captures a call of a model, and has `ipuc.compile` make the program that PopTorch would."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ..driver import compiler
from ..driver.executable.executable import Executable
from ..driver.pipeline.edits import pipeline
from ..errors import UnsupportedError
from ..frontend.popart.enums import RecomputationType
from ..frontend.popart.options import SessionOptions
from ..frontend.popart.session_passes import ApplyOptimizer
from ..passes.optimizers import Optimizer
from ..torch_io.capture.module import Capture, Request
from ..torch_io.capture.subject import require_capturable
from ..torch_io.capture.weights import blob_of
from ..torch_io.graph import Marker
from ..torch_io.model import CapturedModel
from .anchors import check_anchors, inner_tensors
from .arguments import Call
from .batches import NARROWED, micro_batch_shape
from .errors import Error, warn_left_out
from .mapping import compile_options, session_options, total_replicas
from .options import Options
from .strategies import PipelinedExecution
from .tracing import LOSS, Trace, TracedModule
from .weights import Groups, Weights, as_on_one_replica, groups_by_weight, tensors_of


class Hooks(dict[int, Callable[[], Any]]):
    """Functions without arguments, which are called in their order."""

    def register(self, hook: Callable[[], Any]) -> RemovableHandle:
        if not callable(hook):
            raise RuntimeError(f"a hook must be callable, not {type(hook).__name__}")
        self[(handle := RemovableHandle(self)).id] = hook
        return handle

    def run(self) -> None:
        for hook in list(self.values()):
            hook()


BEFORE_TRACING, AFTER_TRACING = Hooks(), Hooks()


@dataclass(frozen=True)
class Build:
    """A captured call with its options: all that is needed to compile it, and to do so again."""

    model: CapturedModel
    options: dict[str, Any]
    returned: Any
    prints: dict[str, dict[str, Any]]
    groups: dict[str, Groups]
    stages: int

    @classmethod
    def of(cls, module: torch.nn.Module, call: Call, options: Options, trains: bool) -> "Build":
        require_capturable(module)
        examples = {
            name: torch.empty(
                micro_batch_shape(name, x, options), dtype=NARROWED.get(x.dtype, x.dtype)
            )
            for name, x in call.tensors.items()
        }
        session, groups = (
            session_options(options),
            groups_by_weight(module, total_replicas(options)),
        )
        if groups and options.Distributed.numProcesses > 1:
            raise Error("replicaGrouping needs all the replicas in one process")
        subject = TracedModule.of(module, call, examples, options, trains)
        outputs, gradients = inner_tensors(options, trains)
        Weights.download_all()
        BEFORE_TRACING.run()
        with as_on_one_replica(module, groups):
            request = Request(trains, loss=LOSS, gradients=gradients if trains else ())
            model = CapturedModel.of(subject, request)
        AFTER_TRACING.run()
        trace, capture = subject.traces.pop(), model.capture
        check_anchors(options)
        _check_buffers(module, capture, options)
        for what in sorted(trace.left_out):
            warn_left_out(what)
        prints = {name: x for name, x in trace.prints.items() if _is_used(capture, name)}
        gradients += [name for name, settings in prints.items() if settings["print_gradient"]]
        found = compile_options(options, session, examples, trains)
        found |= {"partials": "float32"} if trace.needs_float_partials else {}
        schedule, stages = _schedule(capture, trace, session)
        found |= schedule | {"outputs": [*outputs, *prints], "gradients": gradients}
        return cls(model, found, trace.returned, prints, groups, stages)

    def compile(self, optimizer: Optimizer | None, loss_scaling: float | None) -> Executable:
        training = {"loss": LOSS, "optimizer": optimizer, "loss_scaling": loss_scaling}
        training["pipeline"] = pipeline().replace(ApplyOptimizer.name, ApplyOptimizer)
        options = self.options | (training if optimizer else {})
        if (count := options.get("micro_batches")) is not None:
            try:
                return compiler.compile(self.model, **options)
            except UnsupportedError as error:
                options |= {"micro_batches": None, "io_tiles": None}
                options |= {"accumulation": count} if optimizer else {}
                executable = compiler.compile(self.model, **options)
                warn_left_out(f"the pipeline, and has the IPUs take turns: {error}")
                return executable
        return compiler.compile(self.model, **options)

    @property
    def changed_buffers(self) -> set[str]:
        capture = self.model.capture
        return {capture.weights[var].name for var in capture.updates}

    def used(self, module: torch.nn.Module) -> set[str]:
        """Returns the module's tensors that the program reads, or that Python has read for it."""
        capture = self.model.capture
        read = {var for call in capture.needed(capture.taps.values()) for var in call.operands}
        unread = {weight.name for var, weight in capture.weights.items() if var not in read}
        tied = {name for weight in capture.weights.values() for name in weight.tied}
        return tensors_of(module).keys() - unread - tied

    def with_constants(self, module: torch.nn.Module, names: Collection[str]) -> "Build":
        """Returns the build with the values that these of the module's tensors have now."""
        capture, tensors = self.model.capture, tensors_of(module)
        for name in set(names) - {weight.name for weight in capture.weights.values()}:
            raise Error(f"forward has read {name!r} in Python, so call destroy() to change it")
        with as_on_one_replica(module, self.groups):
            weights = {
                var: x._replace(data=blob_of(tensors[x.name])) if x.name in names else x
                for var, x in capture.weights.items()
            }
        return replace(self, model=replace(self.model, capture=replace(capture, weights=weights)))


def _is_used(capture: Capture, tap: str) -> bool:
    """Returns whether the outputs depend on a tensor that has a name."""
    snapshot = next(call for call in capture.graph.calls if capture.taps[tap] in call.results)
    return any(snapshot.operands[0] in call.operands for call in capture.needed())


def _check_buffers(module: torch.nn.Module, capture: Capture, options: Options) -> None:
    buffers = dict(module.named_buffers(remove_duplicate=False))
    for name in set(options.updatable_named_buffers) - buffers.keys():
        raise Error(f"updatableNamedBuffers names {name!r}, which is no buffer of the model")
    if total_replicas(options) > 1 and options.broadcast_buffers:
        for name in (capture.weights[var].name for var in capture.updates):
            owner = module.get_submodule(name.rpartition(".")[0]) if name in buffers else None
            if owner is not None and not hasattr(owner, "track_running_stats"):
                raise Error(
                    f"forward changes the buffer {name!r}, and each replica has its own: "
                    "say so with broadcastBuffers(False)"
                )


def _schedule(
    capture: Capture, trace: Trace, session: SessionOptions
) -> tuple[dict[str, Any], int]:
    """Returns the options that say what runs where and when, and the stages of a pipeline."""
    options, trains = trace.options, trace.trains
    needed = [call for call in capture.needed() if not isinstance(call.op, Marker)]
    # The casts that widen the inputs come before any block, and make no stage.
    inputs = {*capture.inputs.values()}
    work = (
        x for x in needed if x.origin.ipu is not None or x.origin.line or not inputs & {*x.read}
    )
    turns = [ipu for ipu, _ in groupby(call.origin.ipu or 0 for call in work)]
    is_pipelined = isinstance(options._execution_strategy, PipelinedExecution) and len(turns) > 1
    stages = (2 * len(turns) - 1 if trains else len(turns)) if is_pipelined else 1
    depth = options.Training.gradient_accumulation if trains else options.device_iterations
    if depth < stages:
        setter = "Training.gradientAccumulation" if trains else "deviceIterations"
        raise Error(f"a pipeline of {stages} stages needs {setter} of at least that, not {depth}")
    found: dict[str, Any] = {"ipus": 1 + max(call.origin.ipu or 0 for call in capture.graph.calls)}
    if is_pipelined or (trace.overlaps_transfers and len(turns) < 2):
        found |= {"micro_batches": depth, "io_tiles": session.numIOTiles}
    else:
        found |= {"accumulation": depth} if trains else {}
        if session.numIOTiles:
            warn_left_out("numIOTiles, as no transfer overlaps any work")
    if trains:
        is_asked = session.autoRecomputation != RecomputationType.NoRecompute
        recomputes = is_asked or (
            is_pipelined and "autoRecomputation" not in options._Popart.options
        )
        found["recompute"] = recomputes or (False if trace.has_checkpoints else None)
    return found, stages
