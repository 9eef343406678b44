"""Runs a module in eager PyTorch, for the values that a compiled program should have."""

# pyright: basic, reportMissingImports=false

from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from ..errors import InvalidInputError
from ..evaluator.pytorch import to_array, to_tensor
from ..target.dtypes import Array
from .capture.attributes import Attributes
from .capture.interception import OpenMode, dropout_argument, whole_op
from .capture.module import named_outputs, named_results
from .capture.origins import Origins
from .capture.subject import Subject
from .graph import bind, unbind


class Reference(NamedTuple):
    outputs: dict[str, Array]
    taps: dict[str, tuple[str, Array]]
    """For each result of a call of a submodule, in order, the submodule's path and the value."""
    gradients: dict[str, Array]


class _WithoutDropout(OpenMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        op = whole_op(func, args, kwargs := kwargs or {})
        if op is None or (name := dropout_argument(op)) is None:
            return self.proceed(func, types, args, kwargs)
        args, kwargs = unbind(op, bind(op, args, kwargs) | {name: 0.0})
        return op(*args, **kwargs)


@contextmanager
def preserving(module: torch.nn.Module) -> Generator[None]:
    """A context that leaves a module's attributes, buffers and gradients as they were."""
    with Attributes(module) as attributes, torch.random.fork_rng(devices=[]):
        held = [x for _, x in attributes.tensors() if not isinstance(x, torch.nn.Parameter)]
        contents = [(tensor, tensor.detach().clone()) for tensor in held]
        gradients = [(x, x.grad, x.requires_grad) for x in module.parameters()]
        try:
            yield
        finally:
            for tensor, content in contents:
                if not torch.equal(tensor, content):
                    tensor.detach().copy_(content)
            for parameter, gradient, needs_gradient in gradients:
                parameter.requires_grad_(needs_gradient).grad = gradient


def run_eagerly(
    subject: Subject,
    inputs: Mapping[str, Array],
    output: str = "output",
    loss: str | None = None,
    gradients: Collection[str] = (),
    has_dropout: bool = False,
) -> Reference:
    """Runs the subject with any dropout off, and differentiates `loss` by the tensors named.

    A lone result takes the name `output`. Call it within `preserving`.
    """
    tensors = {name: to_tensor(inputs[name]) for name in subject.tensors()}
    sources = tensors | dict(subject.module.named_parameters(remove_duplicate=False))
    asked = {name: sources[name] for name in gradients if name in sources}
    for tensor in asked.values():
        tensor.requires_grad_().grad = None
    taps: dict[str, tuple[str, Array]] = {}

    def tap(call: str, returned: Any) -> None:
        for name, tensor in named_results(call, returned).items():
            taps[name] = call.partition("#")[0], to_array(tensor).copy()

    with torch.enable_grad(), _WithoutDropout() if has_dropout else nullcontext():
        arguments = subject.with_tensors(lambda name, _: tensors[name].clone()).arguments
        with Origins(subject.module).following(tap):
            returned = named_outputs(subject.call(arguments, None), output)
        if asked and loss not in returned:
            raise InvalidInputError(f"the module returns {[*returned]}, and no loss {loss!r}")
        if asked and returned[loss or ""].requires_grad:
            returned[loss or ""].sum().backward()
    found = {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in asked.items()}
    outputs, slopes = ({k: to_array(x).copy() for k, x in y.items()} for y in (returned, found))
    return Reference(outputs, taps, slopes)
