"""Captures one call of a module, with its named inputs, outputs and weights."""

# pyright: basic, reportMissingImports=false

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from ...dialects.blobs import Blob
from ...errors import InvalidInputError, UnsupportedError
from ...utils.patterns import matching
from ...utils.structures import named_leaves
from .. import internals
from ..graph import Call, Graph, Number, Var, map_vars
from .attributes import Attributes, Change
from .backwards import DifferentiatingRecorder
from .complex_numbers import split_complex
from .functionalise import functionalise
from .interception import Interception
from .marks import Marks
from .numbers import SYMBOLIC
from .origins import Origins
from .recorder import Recorder, UnseenTensorError
from .subject import Subject
from .weights import Weight, blob_of, named_tensors, require_own_memory, weights_of


class Request(NamedTuple):
    """What the options ask of a capture."""

    is_differentiated: bool = False
    output: str = "output"
    """The name of a lone output."""
    loss: str | None = None
    gradients: Collection[str] = ()
    data: Mapping[str, Blob] = {}
    """What to take for the module's tensors of these names, in the place of their own data."""
    has_data: bool = True


class _Way(NamedTuple):
    """How a call is recorded. What one attempt shows may call for another way."""

    keeps_whole: bool = True
    """Layers cannot stay whole if `forward` differentiates, and so reads what they keep inside."""
    unknown: tuple[str, ...] = ()
    """The tensors that each call changes, so that Python code must not be told their values."""


@dataclass(eq=False)
class Capture:
    """A functional graph, and the names of what enters and leaves it."""

    graph: Graph
    inputs: dict[str, Var]
    outputs: dict[str, Var]
    taps: dict[str, Var]
    """What each call of a submodule returns, in the order in which the calls end, and each mark."""
    updates: dict[Var, Var]
    """The next value of each of the module's tensors that the call changes."""
    weights: dict[Var, Weight] = field(default_factory=dict)
    constants: dict[Var, Blob] = field(default_factory=dict)

    def needed(self, more: Iterable[Var] = (), keep_draws: bool = False) -> list[Call]:
        """Returns the calls behind the outputs, the updates and `more`."""
        ends = *self.outputs.values(), *self.updates.values(), *more
        return self.graph.needed_for(ends, keep_draws)


def named_outputs(returned: Any, lone: str) -> dict[str, Any]:
    """Returns the tensors that `forward` has returned, under the names of the outputs."""
    kinds = torch.Tensor, *SYMBOLIC
    found = [
        (name, x) for name, x in named_leaves(returned, "output", kinds) if isinstance(x, kinds)
    ]
    if [name for name, _ in found] in (["output"], ["output_0"]):
        return {lone: found[0][1]}
    if len(dict(found)) < len(found):
        raise InvalidInputError("two of the module's outputs would have one name: rename one")
    return dict(found)


def named_results(call: str, returned: Any) -> dict[str, torch.Tensor]:
    """Returns the tensors that a call of a submodule has returned, named after the call."""
    return {name: x for name, x in named_leaves({call: returned}, "") if torch.is_tensor(x)}


def capture(subject: Subject, request: Request) -> Capture:
    """Records one call of the subject. Neither it nor any other thread notices."""
    with torch.inference_mode(False), torch.enable_grad():
        try:
            recording = _record(subject, request, way := _Way())
        except UnsupportedError as error:
            if not isinstance(error.__cause__, UnseenTensorError):
                raise
            recording = _record(subject, request, way := _Way(keeps_whole=False))
        while changing := recording.baked & recording.captured.updates.keys():
            way = way._replace(unknown=(*way.unknown, *map(recording.name_of, changing)))
            recording = _record(subject, request, way)
    return _with_data(recording, request)


def _record(subject: Subject, request: Request, way: _Way) -> "_Recording":
    with Attributes(subject.module) as attributes:
        first = _Recording(subject, request, way)
        if first.other_changes:
            attributes.restore(only=first.replaced)
            _require_same_again(first, _Recording(subject, request, way, first))
    return first


def _with_data(recording: "_Recording", request: Request) -> Capture:
    """Returns the capture with a copy of each tensor that it reads, and with none of PyTorch's."""
    captured = recording.captured
    captured.weights = weights_of(
        recording.tensors, recording.baked, request.data, request.has_data
    )
    read = {var for x in captured.needed(captured.taps.values(), True) for var in x.operands}
    constants = captured.graph.constants
    unnamed = constants.keys() & read - captured.weights.keys()
    captured.constants = {var: blob_of(constants[var]) for var in unnamed}
    learning = (x for x, weight in captured.weights.items() if weight.learns)
    changing = {*captured.updates, *(learning if request.is_differentiated else ())}
    require_own_memory(
        {var: constants[var] for var in constants.keys() & read}, changing, recording.name_of
    )
    captured.graph = replace(captured.graph, constants={})
    return captured


class _Recording:
    """One call of a subject on fake tensors. What it stores in the module stays there."""

    def __init__(
        self,
        subject: Subject,
        request: Request,
        way: _Way,
        earlier: "_Recording | None" = None,
    ) -> None:
        self.subject, self._request, self._way = subject, request, way
        attributes, origins = Attributes(subject.module), Origins(subject.module)
        fake_mode = earlier and earlier.recorder.fake_mode
        self.recorder = recorder = (
            DifferentiatingRecorder(origins, fake_mode)
            if request.is_differentiated
            else Recorder(origins.here, fake_mode)
        )
        recorder.strangers = {} if earlier else None
        self.tensors = named_tensors(subject.module, attributes)
        self._taps: dict[str, Var] = {}
        self._inner_loss: torch.Tensor | None = None
        try:
            with (
                internals.tracing(origins.checkpointed),
                recorder.recording(),
                origins.following(self._tap),
                Marks(subject.module, recorder, origins, self._tap).active(),
                Interception(recorder, way.keeps_whole),
            ):
                inputs, outputs = self._run(origins)
                updates = self._updates(attributes.changes())
            lasting = {name: x for name, x in self._taps.items() if x not in recorder.expired}
            ends = [outputs, lasting, updates]
            recorder.graph.outputs = [var for named in ends for var in named.values()]
            graph = split_complex(
                functionalise(recorder.graph, recorder.fake_mode), recorder.fake_mode
            )
        except InvalidInputError:
            raise
        except Exception as error:  # It is the user's code.
            raise origins.explain(error) from error
        final = iter(graph.outputs)
        outputs, taps, updates = ({key: next(final) for key in named} for named in ends)
        self.captured = Capture(graph, inputs, outputs, taps, updates)
        self._drop_unread_updates()

    @property
    def baked(self) -> set[Var]:
        """The tensors whose values Python code has read, so that they can take no others."""
        return self.recorder.known.consulted.keys() - self.recorder.literals

    def name_of(self, var: Var) -> str:
        return next((x.names[0] for x in self.tensors if x.var is var), "a tensor")

    def _run(self, origins: Origins) -> tuple[dict[str, Var], dict[str, Var]]:
        recorder, request, examples = self.recorder, self._request, self.subject.tensors()
        weights = {name: x for x in self.tensors for name in x.names}
        known = {**examples, **weights}
        asked = {name for pattern in request.gradients for name in matching(pattern, known)}
        if any(not matching(pattern, known) for pattern in request.gradients):
            asked = {*examples, *(name for name, x in weights.items() if x.is_parameter)}
        recorder.differentiated = {id(weights[name].real) for name in asked & weights.keys()}
        with internals.without_function_modes():
            for tensor in self.tensors:
                tensor.introduce(recorder)
            for name in self._way.unknown:
                recorder.known.forget(recorder.var(weights[name].real))
            inputs = {name: Var.like(example) for name, example in examples.items()}

        def fake(name: str, example: torch.Tensor) -> torch.Tensor:
            needs_gradient = request.is_differentiated and (example.requires_grad or name in asked)
            tensor = recorder.add_input(inputs[name], needs_gradient)
            return tensor.clone() if needs_gradient else tensor  # a leaf may not change in place

        with internals.without_function_modes():
            arguments = self.subject.with_tensors(fake).arguments
        returned = named_outputs(self.subject.call(arguments, origins), request.output)
        outputs = {name: self._result(value) for name, value in returned.items()}
        if isinstance(recorder, DifferentiatingRecorder):
            loss = returned.get(request.loss or "loss", self._inner_loss)
            losses = returned.values() if loss is None else [loss]
            recorder.add_backwards(filter(torch.is_tensor, losses))
        return inputs, outputs

    def _result(self, value: Any) -> Var:
        if isinstance(value, SYMBOLIC):
            number = self.recorder.symbols.argument(value)
            return number.var if isinstance(number, Number) else self._result(torch.tensor(number))
        return self.recorder.snapshot(value)

    def _tap(self, call: str, returned: Any) -> None:
        if internals.has_own_derivatives():  # The results are not yet those of the whole batch.
            return
        with internals.without_function_modes():
            results = named_results(call, returned)
            self._taps |= {name: self.recorder.snapshot(x) for name, x in results.items()}
        self._inner_loss = results.get(self._request.loss or "", self._inner_loss)

    def _updates(self, changes: list[Change]) -> dict[Var, Var]:
        """Returns the next value of each of the module's tensors that the call has changed."""
        recorder, by_id = self.recorder, {id(x.real): x for x in self.tensors}
        written = {var.storage for call in recorder.graph.calls for var in call.written}
        final = {x: x.real for x in self.tensors if x.var is not None or x.find(recorder)}
        self.replaced, self.other_changes = set[str](), list[str]()
        for name, old, new in changes:
            is_alike = torch.is_tensor(new) and id(old) in by_id
            if is_alike and (new.shape, new.dtype) == by_id[id(old)].spec:
                self.replaced.add(name)
                final[by_id[id(old)]] = new
            else:
                self.other_changes.append(name)
        updates = {
            tensor.var: recorder.snapshot(value)
            for tensor, value in final.items()
            if tensor.var and (recorder.var(value) is not tensor.var or tensor.var in written)
        }
        if (written & recorder.graph.constants.keys()) - recorder.literals - updates.keys():
            raise UnsupportedError("it changes a tensor that is not its own. Make that a buffer")
        return updates

    def _drop_unread_updates(self) -> None:
        """Forgets the plain attributes that are only stored, such as an activation kept to plot."""
        captured = self.captured
        registered = {x.var for x in self.tensors if x.is_registered}
        optional = {x: captured.updates.pop(x) for x in captured.updates.keys() - registered}
        while optional:
            if not (read := optional.keys() & {x for c in captured.needed() for x in c.operands}):
                return
            captured.updates |= {var: optional.pop(var) for var in read}

    def fingerprint(self) -> list[Any]:
        """Returns what two recordings share if they compute the same."""
        constants, literals = self.captured.graph.constants, self.recorder.literals

        def describe(var: Var) -> Any:
            return blob_of(constants[var]) if var in literals else (str(var.shape), var.dtype)

        return [(call.op, map_vars(describe, call.arguments)) for call in self.captured.needed()]


def _require_same_again(first: _Recording, second: _Recording) -> None:
    """Raises if what the first call has stored in Python attributes decides the second's results.

    A table that is computed once from constants, and then kept, does not.
    """
    strangers = second.recorder.strangers or {}
    read = strangers.keys() & {x for call in second.captured.needed() for x in call.operands}
    if read:
        written = {var.storage for call in second.recorder.graph.calls for var in call.written}
        are_known = all(first.recorder.var(strangers[x]) in first.recorder.known for x in read)
        is_same = are_known and not second.other_changes and written.isdisjoint(read)
    else:
        is_same = first.fingerprint() == second.fingerprint()
    if not is_same:
        names = ", ".join(map(repr, first.other_changes[:3]))
        raise UnsupportedError(
            f"cannot capture {type(first.subject.module).__name__}: forward changes {names}, and "
            "so its next call computes something else. Keep that in a buffer of a fixed shape"
        )
