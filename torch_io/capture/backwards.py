"""Follows custom backwards and hooks, by recording each as a rule for the gradients."""

# pyright: basic, reportMissingImports=false

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ...errors import CompileWarning, UnsupportedError
from .. import internals
from ..graph import Call, Marker, Var, leaves, map_vars
from ..internals import Op
from .origins import Origins
from .stops import StoppingRecorder


@dataclass(eq=False)
class _Rule:
    """Python code that gives the gradients of some operands from those of some results."""

    cotangents: Call
    node: Any
    """The node of autograd's graph through which a gradient has to pass for the code to run."""
    backward: Callable[[list[torch.Tensor]], Sequence[torch.Tensor | None]]


@dataclass(eq=False)
class _Application:
    """A call of a `torch.autograd.Function` whose results have not been seen yet."""

    frame: FrameType
    arguments: Sequence[Any]
    touched: dict[int, torch.Tensor] = field(default_factory=dict)


class DifferentiatingRecorder(StoppingRecorder):
    """A recorder that also follows what the user has added to autograd."""

    def __init__(self, origins: Origins, fake_mode: Any = None) -> None:
        super().__init__(origins.here, fake_mode)
        self._origins = origins
        self._rules: list[_Rule] = []
        self._application: _Application | None = None
        self._hooks: dict[tuple[Any, int], OrderedDict[int, Callable[..., Any]]] = {}
        self._understood = set[Any]()
        """The nodes of functions whose gradients the graph has."""
        self._exposed: dict[Var, torch.Tensor] = {}
        """A tensor on each storage whose `.data` was taken. Autograd misses a write to that."""
        self._missed_writes: list[tuple[torch.Tensor, int]] = []
        """Each such tensor that was then written, with the number of autograd's next node."""

    def add_constant(self, real: torch.Tensor) -> torch.Tensor:
        if real.grad_fn is not None:
            raise UnsupportedError(
                "it reads a tensor that was computed from weights before the call. Compute it in "
                "forward, or detach it"
            )
        if internals.has_hooks_after_accumulation(real):
            raise UnsupportedError("a hook that runs after accumulation cannot be followed")
        fake = super().add_constant(real)
        for hook in internals.hooks_of(real) if fake.requires_grad else ():
            self._add_hook(fake, hook)
        return fake

    def record(self, op: Op, arguments: dict[str, Any], returned: Any) -> Call:
        self.settle()
        if internals.has_saved_tensor_hooks():
            raise UnsupportedError("hooks on saved tensors cannot be followed. Leave them out")
        call = super().record(op, arguments, returned)
        results = [x for x in leaves([returned]) if isinstance(x, torch.Tensor)]
        if self._application is not None:
            self._application.touched |= {id(tensor): tensor for tensor in results}
        if op.namespace != "aten":  # An op that is recorded whole already has its node.
            self._understood.update(tensor.grad_fn for tensor in results)
        for storage in self._exposed.keys() & {var.storage for var in call.written}:
            self._missed_writes.append((self._exposed[storage], internals.next_node_number()))
        return call

    def expose(self, tensor: torch.Tensor) -> None:
        """Notes that the code has taken `tensor.data`."""
        self._exposed[self.routed(tensor).storage] = tensor

    def replace_data(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        self.settle()
        self._missed_writes.append((tensor, internals.next_node_number()))
        super().replace_data(tensor, value)

    def settle(self) -> None:
        """Adds the rule of a function that has just returned, and notes one that has started."""
        frame, ended = self._origins.function_frame(), self._application
        if (ended and ended.frame) is not frame:
            self._application = frame and _Application(frame, internals.function_arguments(frame))
            if ended is not None:
                self._add_function(ended)

    def _add_function(self, application: _Application) -> None:
        given = [x for x in application.arguments if isinstance(x, torch.Tensor)]
        if any(self.substitute(x).requires_grad > x.requires_grad for x in given):
            raise UnsupportedError("a custom backward gives no gradient to a weight that is frozen")
        made = [x for x in application.touched.values() if x.requires_grad]
        made = [x for x in made if internals.is_function_node(x.grad_fn)]
        if not made:
            return
        node: Any = min((x.grad_fn for x in made), key=internals.node_number)  # the outermost
        results = [x for x in made if x.grad_fn is node]
        numbers = [x.output_nr for x in results]
        operands = [self.substitute(x) for x in given]
        live = [n for n, tensor in enumerate(operands) if self.carries_gradient(tensor)]

        def backward(cotangents: list[torch.Tensor]) -> list[torch.Tensor | None]:
            by_number = dict(zip(numbers, cotangents, strict=True))
            seen = tuple(map(by_number.get, range(internals.output_count(node))))
            before, after = internals.node_hooks(node)
            for hook in before:
                seen = hook(seen) or seen
            returned = node.apply(*seen)
            pairs = zip(application.arguments, _as_tuple(returned), strict=False)
            gradients = tuple(g for x, g in pairs if isinstance(x, torch.Tensor))
            for hook in after:
                gradients = hook(gradients, seen) or gradients
            return [gradients[n] for n in live]

        self._understood.add(node)
        self._add_rule([operands[n] for n in live], results, node, backward)

    def _add_rule(
        self,
        operands: Iterable[torch.Tensor],
        results: Sequence[torch.Tensor],
        node: Any,
        backward: Callable[..., Any],
    ) -> None:
        stand_ins = [self.routed(tensor).copy() for tensor in results]
        given = list(map(self.routed, operands))
        self.mark(Marker.COTANGENTS, stand_ins, operands=given, rule=len(self._rules))
        self._rules.append(_Rule(self.graph.calls[-1], node, backward))
        for tensor, stand_in in zip(results, stand_ins, strict=True):
            self.reroute(tensor, stand_in)

    def add_hook(self, tensor: torch.Tensor, hook: Callable[..., Any]) -> RemovableHandle:
        """Does what `Tensor.register_hook` does."""
        self.settle()
        if not tensor.requires_grad:
            raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
        return self._add_hook(tensor, hook)

    def _add_hook(self, tensor: torch.Tensor, hook: Callable[..., Any]) -> RemovableHandle:
        edge = tensor.grad_fn or id(tensor), tensor.output_nr
        if edge not in self._hooks:
            self._hooks[edge] = hooks = OrderedDict()
            if self.carries_gradient(tensor):
                self._insert_rule(tensor, partial(_run_hooks, hooks))
        handle = RemovableHandle(self._hooks[edge])
        self._hooks[edge][handle.id] = hook
        return handle

    def _insert_rule(self, tensor: torch.Tensor, backward: Callable[..., Any]) -> None:
        """Puts a rule where `tensor` got its value, as a hook also serves the earlier readers."""
        var, calls = self.routed(tensor), self.graph.calls
        later: list[Call] = []
        while calls and var not in calls[-1].results:
            if any(x.storage is var.storage for x in calls[-1].written):
                break
            later.append(calls.pop())
        self._add_rule([tensor], [tensor], tensor.grad_fn, backward)
        new = self.routed(tensor)
        for call in reversed(later):
            call.arguments = map_vars(lambda x: new if x is var else x, call.arguments)
            calls.append(call)

    def add_backwards(self, losses: Iterable[torch.Tensor]) -> None:
        """Records each rule on the way to `losses`. Raises for what the graph cannot follow."""
        self.settle()
        nodes = set(_nodes_behind(losses))
        for node in nodes:
            self._check(node)
        for number, rule in reversed(list(enumerate(self._rules))):
            operands, pairs = rule.cotangents.arguments["operands"], []
            if rule.node is None or rule.node in nodes:
                with torch.no_grad(), self._origins.within(rule.cotangents.origin):
                    pairs = self._run_backward(rule, operands)
                    self.mark(Marker.RULE, [], rule=number, gradients=[g for _, g in pairs])
            rule.cotangents.arguments["operands"] = [x for x, _ in pairs]
        weights = map(self.substitute, self.graph.constants.values())
        if any(weight.is_leaf and weight.grad is not None for weight in weights):
            raise UnsupportedError(
                "it calls backward, which adds to the gradients of weights. Use "
                "torch.autograd.grad, and make those weights arguments of any custom function"
            )

    def _run_backward(self, rule: _Rule, operands: Sequence[Var]) -> list[tuple[Var, Var]]:
        """Returns each operand that the rule gives a gradient, with that gradient."""
        start, stand_ins = len(self.graph.calls), [x for x in rule.cotangents.results if x]
        gradients = rule.backward(list(map(self.fake, stand_ins)))
        pairs = [
            (x, self.var(g.sum_to_size(x.shape).to(x.dtype)))
            for x, g in zip(operands, gradients, strict=True)
            if g is not None
        ]
        own = {
            *stand_ins,
            *self.literals,
            *(x for c in self.graph.calls[start:] for x in c.results),
        }
        if any(x.storage not in own for call in self.graph.calls[start:] for x in call.written):
            raise UnsupportedError("a backward or a hook may change no tensor but its gradients")
        return pairs

    def _check(self, node: Any) -> None:
        """Raises if a node of autograd's graph does something that the graph lacks."""
        name = node.name()
        if name == "AsStridedScatterBackward0":
            raise UnsupportedError("PyTorch's gradient of as_strided_scatter is not its derivative")
        if node not in self._understood:
            if internals.is_function_node(node) or "CppNode" in name:
                raise UnsupportedError(f"the custom backward {name} cannot be followed")
            if any(internals.node_hooks(node)):
                raise UnsupportedError(
                    f"a hook on the node {name} cannot be followed. Register it on a tensor, or "
                    "with register_full_backward_hook"
                )
        number = internals.node_number(node)
        if later := [tensor for tensor, when in self._missed_writes if when > number]:
            with self.paused():
                saved = [x for x in leaves(internals.saved_by(node)) if isinstance(x, torch.Tensor)]
            if any(internals.share_memory(a, b) for a in saved for b in later):
                raise UnsupportedError(
                    f"it changes the `.data` of a tensor that {name} has kept for the gradient. "
                    "Change a clone instead"
                )


def _as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _run_hooks(hooks: dict[int, Callable[..., Any]], gradients: list[Any]) -> list[Any]:
    (gradient,) = gradients
    for hook in list(hooks.values()):
        if (changed := hook(gradient)) is None:
            name = getattr(hook, "__qualname__", type(hook).__name__)
            warnings.warn(
                f"the hook {name} returns nothing, and Python code runs only while it is captured. "
                "To see a gradient, name its tensor in gradients",
                CompileWarning,
                stacklevel=2,
            )
        gradient = gradient if changed is None else changed
    return [gradient]


def _nodes_behind(tensors: Iterable[torch.Tensor]) -> Iterator[Any]:
    pending, seen = [tensor.grad_fn for tensor in tensors], set[Any]()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            yield node
            pending += (earlier for earlier, _ in node.next_functions)
