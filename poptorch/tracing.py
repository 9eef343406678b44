"""One call of `forward` as PopTorch means it: its blocks, its losses and its outputs."""

# pyright: basic, reportMissingImports=false

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..torch_io import internals
from ..torch_io.capture.marks import Marks, current_marks
from ..torch_io.capture.numbers import SYMBOLIC
from ..torch_io.capture.origins import Origins
from ..torch_io.capture.subject import Subject
from ..torch_io.graph import Marker, Var
from ..utils.device_scope import current_device
from ..utils.structures import map_named
from .arguments import Call, Slot
from .errors import Error, logger
from .options import Options
from .semantics import Semantics

LOSS = "identity_loss"
"""The name of the output that is differentiated."""
CHANGED = "ChangedInput___"
"""How the name starts of the output that an input has become, if `forward` writes to it."""
_current: ContextVar["Trace | None"] = ContextVar("trace", default=None)


class _Loss(NamedTuple):
    total: torch.Tensor
    marked: Var
    """The memory of the tensor that was marked."""
    moment: Var
    """The result of a call that was made as it was marked."""


@dataclass(eq=False)
class Trace:
    """What `forward` has said through PopTorch's functions."""

    options: Options
    trains: bool
    marks: Marks
    inputs: list[torch.Tensor]
    returned: Any = None
    """What `forward` has returned, with a `Slot` for each tensor."""
    prints: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings with which to print each tensor that is marked for that."""
    left_out: set[str] = field(default_factory=set)
    """What would change the fit or the rate, and has no counterpart."""
    overlaps_transfers: bool = False
    overlapped_outputs: list[torch.Tensor] = field(default_factory=list)
    has_checkpoints: bool = False
    in_multi_conv: bool = False
    needs_float_partials: bool = False
    scopes: list[ExitStack] = field(default_factory=list)
    block_numbers: Iterator[int] = field(default_factory=itertools.count)
    _ipus: dict[str, int] = field(default_factory=dict)
    _outside_since: int | None = None
    _losses: list[_Loss] = field(default_factory=list)

    @contextmanager
    def active(self) -> Generator[None]:
        token = _current.set(self)
        try:
            with self.semantics():
                yield
        finally:
            _current.reset(token)

    def semantics(self) -> Semantics:
        return Semantics(self.marks, self.mark_loss)

    def begin_block(self, name: str | None, ipu_id: int | None) -> None:
        self.require_block()
        name = str(next(self.block_numbers)) if name is None else name
        if name not in self._ipus:
            strategy = self.options._execution_strategy
            self._ipus[name] = strategy.ipu_of(name, ipu_id, len(self._ipus))
        current_device.set(self._ipus[name])

    def end_block(self) -> None:
        self._outside_since = len(self.marks.recorder.graph.calls)

    def require_block(self) -> None:
        """Raises if an op has run since a `Block` ended."""
        start, self._outside_since = self._outside_since, None
        for call in () if start is None else self.marks.recorder.graph.calls[start:]:
            if not isinstance(call.op, Marker):
                raise Error(f"{call.kind} at {call.origin.line} follows a Block, and is in none")

    def mark_loss(self, loss: torch.Tensor) -> None:
        if self.trains:
            total, recorder = loss.sum(), self.marks.recorder
            with internals.without_function_modes():
                marked, moment = recorder.var(loss).storage, recorder.snapshot(loss)
            self._losses.append(_Loss(total, marked, moment))

    def final_loss(self) -> torch.Tensor:
        """Returns the sum of the one marked tensor that feeds no other."""
        learning = [x for x in self._losses if x.total.requires_grad] or self._losses
        by_moment, feeding = {x.moment: x for x in learning}, set[Var]()
        final: list[tuple[torch.Tensor, str]] = []
        for call in reversed(self.marks.recorder.graph.calls):
            made = [var for var in (*call.results, *call.written) if var]
            if loss := by_moment.get(made[0]) if made else None:
                final += [] if loss.marked in feeding else [(loss.total, call.origin.line)]
                feeding.add(loss.marked)
            elif any(var.storage in feeding for var in made):
                feeding.update(var.storage for var in call.operands)
        if not final:
            raise Error("no loss is marked: use one of PyTorch's losses, or identity_loss")
        if len(final) > 1:
            lines = ", ".join(line for _, line in reversed(final))
            raise Error(f"there are several losses ({lines}): join them in one identity_loss")
        return final[0][0]


def current_trace() -> Trace | None:
    return _current.get() if current_marks() else None


def isRunningOnIpu() -> bool:
    """Returns whether a model is being traced."""
    return current_trace() is not None


def _held(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    each = module.named_parameters, module.named_buffers
    return {name: x for named in each for name, x in named(remove_duplicate=False)}


@dataclass(frozen=True)
class TracedModule(Subject):
    """A module whose `arguments` are the tensors of one micro-batch, in PopTorch's types."""

    bind: Callable[[Mapping[str, Any]], Any]
    widened: frozenset[str]
    """The inputs that `forward` expects as int64."""
    options: Options
    trains: bool
    traces: list[Trace] = field(default_factory=list)
    """Takes the trace of the last call."""

    @classmethod
    def of(
        cls, module: torch.nn.Module, call: Call, examples: Any, options: Options, trains: bool
    ) -> "TracedModule":
        for name, tensor in call.tensors.items():
            if tensor.requires_grad or not tensor.is_contiguous():
                logger.warning("the input %r is copied, without its gradient or its strides", name)
        widened = frozenset(name for name, x in call.tensors.items() if x.dtype == torch.int64)
        return cls(module, examples, (), call.with_tensors, widened, options, trains)

    def call(self, arguments: dict[str, Any], origins: Origins | None) -> Any:
        marks, held = current_marks(), _held(self.module)
        assert marks is not None
        inputs = {name: x.long() if name in self.widened else x for name, x in arguments.items()}
        self.traces[:] = [trace := Trace(self.options, self.trains, marks, [*inputs.values()])]
        bound = self.bind(inputs)
        with trace.active():
            returned = self.module(*bound.args, **bound.kwargs)
        trace.require_block()
        now, fake = _held(self.module), marks.recorder.substitute
        for name in (name for name in held if fake(now.get(name)) is not fake(held[name])):
            raise Error(f"forward replaces or deletes {name!r}. Change it in place, as by copy_")
        outputs = _outputs_of(returned, trace)
        outputs |= {CHANGED + name: x for name, x in inputs.items() if marks.is_written(x)}
        if self.trains:
            outputs[LOSS] = trace.final_loss()
        is_wide = {name: getattr(x, "dtype", None) == torch.int64 for name, x in outputs.items()}
        narrow = {name: x.int() if is_wide[name] else x for name, x in outputs.items()}
        return narrow or torch.zeros(())  # A program needs an output.


def _outputs_of(returned: Any, trace: Trace) -> dict[str, Any]:
    """Returns the tensors in `returned` by name, and leaves the rest of it in `trace`."""
    outputs: dict[str, Any] = {}

    def take(name: str, leaf: Any) -> Any:
        if not isinstance(leaf, (torch.Tensor, *SYMBOLIC)):
            return leaf
        name = "output" if name == "output_0" else name  # as a capture names a lone one
        while name in outputs or name == LOSS:
            name += "_"
        outputs[name] = leaf
        return Slot(name)

    trace.returned = map_named(take, returned, "output", SYMBOLIC)
    if any(all(x is not y for y in outputs.values()) for x in trace.overlapped_outputs):
        raise Error("set_overlap_for_output takes only the model's own outputs")
    return outputs
