"""The functions with which `forward` speaks to the capture that is running it."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from ...dialects.attributes import Text
from ...errors import InvalidInputError, UnsupportedError
from ...evaluator.functions import register_callback
from ...evaluator.pytorch import to_array, to_tensor
from ...target.dtypes import Array
from ...utils.device_scope import on_device
from .. import internals
from ..graph import Marker, Var, leaves, map_leaves, vars_in
from ..internals import Op
from .attributes import Attributes
from .origins import Origins
from .recorder import Recorder
from .stops import StoppingRecorder

_current: ContextVar["Marks | None"] = ContextVar("marks", default=None)


@dataclass(eq=False)
class Marks:
    """A capture that is running, as the code that it runs can see it."""

    module: torch.nn.Module
    recorder: Recorder
    origins: Origins
    tap: Callable[[str, torch.Tensor], None]
    """Gives an inner tensor a name."""
    names: set[str] = field(default_factory=set)
    callbacks: dict[Callable[..., Any], Text] = field(default_factory=dict)

    @contextmanager
    def active(self) -> Generator[None]:
        token = _current.set(self)
        try:
            with on_device(None):
                yield
        finally:
            _current.reset(token)

    def is_written(self, tensor: torch.Tensor) -> bool:
        """Whether an op has changed `tensor` in place so far."""
        storage, calls = self.recorder.var(tensor).storage, self.recorder.graph.calls
        return any(var.storage is storage for call in calls for var in call.written)

    def add(
        self, op: Op | Marker, examples: Sequence[torch.Tensor], **arguments: Any
    ) -> list[torch.Tensor]:
        """Appends a call without running it. Returns results with the types of `examples`."""
        recorder, tensors = self.recorder, filter(torch.is_tensor, leaves(arguments.values()))
        is_live = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        with internals.without_modes():
            made = [Var.like(torch.empty(x.shape, dtype=x.dtype, device="meta")) for x in examples]
        with internals.without_function_modes():
            recorder.settle()
            given = map_leaves(
                lambda x: recorder.operand(x) if torch.is_tensor(x) else x, arguments
            )
            recorder.mark(op, made, **given)
        # They are cloned because autograd lets no leaf change in place.
        return [recorder.fake(var, is_live).clone() for var in made]


def current_marks() -> Marks | None:
    return _current.get()


def mark(tensor: torch.Tensor, name: str) -> torch.Tensor:
    """Returns a copy of `tensor` that `loss`, `outputs` and `gradients` can call `name`."""
    marked = tensor.clone()
    if marks := _current.get():
        if name in marks.names:
            raise InvalidInputError(f"two tensors are marked as {name!r}: rename one")
        marks.names.add(name)
        marks.tap(name, marked)
    return marked


def checkpoint() -> None:
    """Turns on recomputation, which keeps the values that are in use at this point."""
    if marks := _current.get():
        segment = marks.origins.new_segment()
        for call in marks.recorder.graph.calls:
            if call.origin.segment is None:
                call.origin = call.origin._replace(segment=segment)


def name_scope(name: str) -> AbstractContextManager[None]:
    """A context whose nodes are named as if they were in a submodule of this name."""
    return marks.origins.scope(name) if (marks := _current.get()) else nullcontext()


def on_arrays(function: Callable[..., Any]) -> Callable[..., tuple[Array, ...]]:
    """Returns a function of tensors as a callback, which takes and gives arrays."""
    return partial(_call_on_arrays, function)


def _call_on_arrays(function: Callable[..., Any], *arrays: Array) -> tuple[Array, ...]:
    with torch.no_grad():
        return tuple(map(to_array, leaves([function(*map(to_tensor, arrays))])))


def callback(function: Callable[..., Any], *tensors: torch.Tensor, name: str = "") -> Any:
    """Returns `function(*tensors)`, one tensor or several, which the host computes in each run.

    A capture calls it on zeros, to learn its types. `ipuc.load` asks for it by `name`.
    """
    if (marks := _current.get()) is None:
        return function(*tensors)
    token = _current.set(None)
    try:
        with internals.without_modes(), torch.no_grad(), torch.random.fork_rng([]):
            examples = function(*(torch.zeros(x.shape, dtype=x.dtype) for x in tensors))
    finally:
        _current.reset(token)
    name = name or getattr(function, "__name__", type(function).__name__)
    if not all(map(torch.is_tensor, listed := list(leaves([examples])))):
        raise InvalidInputError(f"the callback {name!r} must return a tensor, or several")
    if function not in marks.callbacks:
        marks.callbacks[function] = register_callback(name, on_arrays(function))
    settings = {"function": marks.callbacks[function], "label": name}
    made = marks.add(Marker.CALLBACK, listed, inputs=tensors, **settings)
    return made[0] if torch.is_tensor(examples) else tuple(made)


def custom_op(
    op_type: str,
    *tensors: torch.Tensor,
    returns: Sequence[torch.Tensor],
    domain: str,
    attributes: Mapping[str, Any] | None = None,
) -> list[torch.Tensor]:
    """Adds a node of a custom operator, whose results have the shapes and types of `returns`."""
    if (marks := _current.get()) is None:
        raise UnsupportedError(f"the custom operator {op_type!r} runs only in a compiled program")
    settings = {"op_type": op_type, "domain": domain, "attributes": dict(attributes or {})}
    return marks.add(Marker.CUSTOM, returns, inputs=tensors, **settings)


def repeat(count: int, body: Callable[..., Any], *tensors: torch.Tensor) -> list[torch.Tensor]:
    """Feeds `body` copies of `tensors` and then its own results, `count` times in all.

    This is one loop of the program, unless the body is differentiated, marks a tensor or changes
    something outside itself. Then it is unrolled.
    """

    def step(carried: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        types = [(x.shape, x.dtype) for x in carried]
        following = list(leaves([body(*(x.clone() for x in carried))]))
        if not all(map(torch.is_tensor, following)) or types != [
            (x.shape, x.dtype) for x in following
        ]:
            raise InvalidInputError("a loop's body must return the shapes and types that it takes")
        return following

    marks, values = _current.get(), [x.clone() for x in tensors]
    if marks and count > 1 and not isinstance(marks.recorder, StoppingRecorder):
        calls, names = marks.recorder.graph.calls, len(marks.names)
        attributes, start = Attributes(marks.module), len(calls)
        values = step(marks.add(Marker.CARRIED, values, initial=values))
        own = set(vars_in(call.results for call in calls[start:]))
        written = {var.storage for call in calls[start:] for var in call.written}
        if written <= own and not attributes.changes() and names == len(marks.names):
            settings = {"count": count, "carried": calls[start].results}
            final = marks.add(Marker.REPEAT, values, following=values, **settings)
            marks.recorder.expired.update(own)
            return final
        count -= 1
    for _ in range(count):
        values = step(values)
    return values
