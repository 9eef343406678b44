"""A captured module as the driver holds it, to compile it again or to write it as ONNX."""

# pyright: basic, reportMissingImports=false

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from onnx import ModelProto

from ..errors import InvalidInputError, UnsupportedError
from ..onnx_io.trainable import record_weights
from ..target.dtypes import Shape
from ..utils.structures import is_tensor, named_leaves
from .capture.attributes import evaluating
from .capture.interception import dropout_argument
from .capture.module import Capture, Request, capture
from .capture.subject import Subject
from .export import export_module
from .importer import import_capture


@dataclass(frozen=True, eq=False)
class CapturedModel:
    subject: Subject
    """The module, with example inputs that have no data."""
    request: Request
    capture: Capture
    outputs: tuple[str, ...] = ()
    """The inner tensors that the program returns too."""
    draws_in_pytorch: bool = False

    @classmethod
    def of(cls, subject: Subject, request: Request, **more: Any) -> "CapturedModel":
        return cls(subject := subject.resized({}), request, capture(subject, request), **more)

    @property
    def has_data(self) -> bool:
        return all(weight.data.has_data for weight in self.capture.weights.values())

    def learning(self) -> list[str]:
        return [weight.name for weight in self.capture.weights.values() if weight.learns]

    def parameter_names(self) -> dict[int, str]:
        """Returns the weight that each of the module's parameters is, by the parameter's id."""
        first = {tied: x.name for x in self.capture.weights.values() for tied in x.tied}
        named = self.subject.module.named_parameters(remove_duplicate=False)
        return {id(parameter): first.get(name, name) for name, parameter in named}

    def require_trained(self, names: Collection[str | None]) -> None:
        """Raises unless an optimizer over the weights of these names would train what this does."""
        module, learning = self.subject.module, set(self.learning())
        wanted = {
            name for name, x in module.named_parameters() if x.requires_grad and name in names
        }
        for name in sorted((wanted - learning) | (learning - set(names))):
            state = "is trained, and is not in it" if name in learning else "was not trained"
            raise InvalidInputError(f"this optimizer needs a new compilation: {name!r} {state}")

    def with_learning(self, names: set[str]) -> "CapturedModel":
        """Returns the model in which no weights learn but those of these names."""
        weights = {
            var: weight._replace(learns=weight.learns and weight.name in names)
            for var, weight in self.capture.weights.items()
        }
        return replace(self, capture=replace(self.capture, weights=weights))

    def in_eval_mode(self, shapes: Mapping[str, Shape]) -> "CapturedModel":
        """Returns the module captured again as after `eval()`, with the weights that it had."""
        if not self.subject.has_modes:
            raise UnsupportedError("an exported program has only one mode: compile its module")
        data = {weight.name: weight.data for weight in self.capture.weights.values()}
        request = Request(output=self.request.output, data=data)
        with evaluating(self.subject.module):
            return self.of(self.subject.resized(shapes), request, outputs=self.outputs)

    def without_dropout(self) -> "CapturedModel":
        """Returns the model with a share of 0 for each dropout. It is `self` if there is none."""
        graph = self.capture.graph
        calls = [
            replace(call, arguments=call.arguments | {name: 0.0})
            if call.is_random and (name := dropout_argument(call.op))
            else call
            for call in graph.calls
        ]
        if calls == graph.calls:
            return self
        return replace(self, capture=replace(self.capture, graph=replace(graph, calls=calls)))

    def flatten(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns `inputs` by the program's names, where some are nested as the examples were.

        What was no tensor in the example is fixed, so it is checked and left out.
        """
        examples, flat = self.subject.arguments, dict[str, Any]()
        for key, value in inputs.items():
            if key not in examples or torch.is_tensor(examples[key]):
                flat[key] = value
                continue
            fixed = {n: x for n, x in named_leaves({key: examples[key]}, "") if not is_tensor(x)}
            for name, leaf in named_leaves({key: value}, ""):
                if name not in fixed:
                    flat[name] = leaf
                elif not _is_same(leaf, fixed[name]):
                    shown = "a tensor" if is_tensor(leaf) else repr(leaf)
                    raise InvalidInputError(
                        f"input {name!r} was fixed at {fixed[name]!r} by example_inputs, and is "
                        f"given {shown}: compile again"
                    )
        return flat

    def whole(self) -> ModelProto:
        """Returns the forward pass as an ONNX model, with the weights as they were captured."""
        model = export_module(import_capture(replace(self.capture, updates={}), self.outputs))
        weights = self.capture.weights.values()
        ties = {tied: weight.name for weight in weights for tied in weight.tied}
        record_weights(model.graph, self.learning(), ties)
        return model


def _is_same(given: Any, fixed: Any) -> bool:
    if isinstance(fixed, torch.device):  # on which a cache lies
        return isinstance(given, torch.device)
    return not is_tensor(given) and given == fixed
