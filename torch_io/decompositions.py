"""Has PyTorch spell an op that has no translation, or its derivative, in other ops."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from . import internals
from .capture.functionalise import functionalise
from .capture.recorder import Recorder
from .graph import Call, Graph, Var, bind, leaves, map_vars, unbind
from .table import SPELLINGS, NoTranslationError, parameters_for


class Spelling(NamedTuple):
    """A functional graph whose first inputs are the operands of a call, in order."""

    graph: Graph
    positions: list[int]
    """For each output, the position of the result that it is, or of the operand that it is for."""
    differentiable: Sequence[int] = ()
    """For a derivative, the results whose gradients are the remaining inputs."""


class Decompositions:
    """Records each spelling once, as a model repeats its layers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Spelling | None] = {}

    @cached_property
    def _fake_mode(self) -> Any:
        return internals.new_fake_mode()

    def of(self, call: Call) -> Spelling:
        """Returns the results of `call` in simpler ops."""
        op: Any = call.op
        own = SPELLINGS.get(str(op))
        parameters = parameters_for(op, own) if own else {}

        def run(recorder: Recorder, args: list[Any], kwargs: Any) -> tuple[Any, Sequence[int]]:
            if own is not None:
                given = bind(op, args, kwargs)
                return own.function(**{to: given[name] for name, to in parameters.items()}), ()
            if (decomposition := internals.decomposition_of(op)) is None:
                raise NoTranslationError
            if (returned := decomposition(*args, **kwargs)) is NotImplemented:
                raise NoTranslationError
            return returned, ()

        return self._record(call, (), run)

    def derivative_of(
        self, call: Call, active: tuple[int, ...], is_read: tuple[bool, ...]
    ) -> Spelling:
        """Returns the gradients of the `active` operands of `call`, by PyTorch's own formula.

        A result that nothing reads has no gradient, where zeros might meet an infinite slope.
        """
        op: Any = call.op

        def run(recorder: Recorder, args: list[Any], kwargs: Any) -> tuple[Any, Sequence[int]]:
            operands = [x for x in leaves([*args, *kwargs.values()]) if torch.is_tensor(x)]
            results = enumerate(leaves([op(*args, **kwargs)]))
            live = {n: y for n, y in results if is_read[n] and y.requires_grad}
            cotangents = [recorder.add_input(Var.like(y)) for y in live.values()]
            sources = [operands[n] for n in active]
            found = torch.autograd.grad([*live.values()], sources, cotangents, allow_unused=True)
            return list(map(dict(zip(active, found, strict=True)).get, range(len(operands)))), [
                *live
            ]

        return self._record(call, active, run, is_read)

    def _record(
        self, call: Call, active: tuple[int, ...], run: Callable[..., Any], *more: Hashable
    ) -> Spelling:
        layouts = map_vars(lambda x: (x.shape, x.dtype, x.strides), call.arguments)
        if (key := (call.op, repr(layouts), active, *more)) not in self._known:
            try:
                self._known[key] = self._spell(call, active, run)
            except Exception:  # PyTorch's Python code serves only some arguments.
                self._known[key] = None
        if (spelling := self._known[key]) is None:
            raise NoTranslationError
        return spelling

    def _spell(self, call: Call, active: tuple[int, ...], run: Callable[..., Any]) -> Spelling:
        recorder = Recorder(fake_mode=self._fake_mode)
        graph, op = recorder.graph, call.op
        assert isinstance(op, internals.Op)

        def fake(var: Var) -> torch.Tensor:
            own = Var(var.shape, var.dtype, var.strides)
            return recorder.add_input(own, len(graph.inputs) in active)

        with internals.above_autograd(), torch.enable_grad(), recorder.recording():
            returned, differentiable = run(recorder, *unbind(op, map_vars(fake, call.arguments)))
            results = {n: x for n, x in enumerate(leaves([returned])) if torch.is_tensor(x)}
            graph.outputs = list(map(recorder.var, results.values()))
        return Spelling(functionalise(graph, self._fake_mode), [*results], differentiable)
