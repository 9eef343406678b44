"""What is to be captured: a module, with named example inputs."""

# pyright: basic, reportMissingImports=false

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch

from ...errors import InvalidInputError, UnsupportedError
from ...evaluator.pytorch import to_tensor
from ...target.dtypes import Shape
from ...utils.structures import map_named, named_leaves
from ..graph import Var
from .origins import Origins


@dataclass(frozen=True)
class Subject:
    module: torch.nn.Module
    arguments: dict[str, Any]
    """The example inputs, by the names of `forward`'s arguments."""
    positional: tuple[str, ...]
    """The names of those that it takes by position."""
    has_modes: ClassVar[bool] = True
    """Whether `eval()` has an effect on it."""

    def split(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        keywords = {key: value for key, value in arguments.items() if key not in self.positional}
        return tuple(map(arguments.get, self.positional)), keywords

    def call(self, arguments: dict[str, Any], origins: Origins | None) -> Any:
        """Runs the module on arguments like the example's."""
        args, kwargs = self.split(arguments)
        return self.module(*args, **kwargs)

    def for_module(self, module: torch.nn.Module) -> "Subject":
        """Returns the subject that calls another module with the same arguments."""
        return Subject(module, self.arguments, self.positional)

    def is_resizable(self, name: str, axis: int) -> bool:
        """Whether an axis of an input may have another extent than the example's."""
        return True

    def dim_name(self, name: str, axis: int) -> str | None:
        return None

    def tensors(self) -> dict[str, torch.Tensor]:
        found = [(name, x) for name, x in named_leaves(self.arguments, "") if torch.is_tensor(x)]
        names = [name for name, _ in found]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InvalidInputError(f"two inputs would have the name {twice[0]!r}: rename one")
        return dict(found)

    def with_tensors(self, function: Callable[[str, torch.Tensor], Any]) -> "Subject":
        def apply(name: str, leaf: Any) -> Any:
            return function(name, leaf) if torch.is_tensor(leaf) else leaf

        return replace(self, arguments=map_named(apply, self.arguments, ""))

    def resized(self, shapes: Mapping[str, Shape]) -> "Subject":
        """Returns the subject with inputs that have no data, and these shapes where it has one."""

        def blank(name: str, tensor: torch.Tensor) -> torch.Tensor:
            var = Var.like(tensor)
            if (shape := shapes.get(name, var.shape)) == var.shape:
                new = torch.empty_strided(shape, var.strides, dtype=var.dtype, device="meta")
            else:
                new = torch.empty(shape, dtype=var.dtype, device="meta")
            return new.requires_grad_(tensor.requires_grad)

        with torch.inference_mode(False):
            return self.with_tensors(blank)


def require_capturable(module: torch.nn.Module) -> None:
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise UnsupportedError("a ScriptModule cannot be captured: give the module itself")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InvalidInputError("the module has lazy layers: call it once, to give them weights")


def of_module(module: torch.nn.Module, example_inputs: Any) -> Subject:
    """Returns the subject for a tuple of arguments, a dict of keywords or one tensor."""
    if example_inputs is None:
        raise InvalidInputError("a torch.nn.Module needs example_inputs, such as (x, y)")
    require_capturable(module)
    if isinstance(example_inputs, Mapping):
        args, kwargs = (), dict(example_inputs)
    else:
        is_several = isinstance(example_inputs, list | tuple)
        args, kwargs = tuple(example_inputs) if is_several else (example_inputs,), {}
    names = _positional_names(module, len(args))

    def as_tensor(_: str, leaf: Any) -> Any:
        return to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf

    given = dict(zip(names, args, strict=True)) | kwargs
    return Subject(module, map_named(as_tensor, given, ""), tuple(names))


def _positional_names(module: torch.nn.Module, count: int) -> list[str]:
    """Returns the names of the first arguments of `forward`. Those of `*xs` are xs_0, xs_1, …."""
    names: list[str] = []
    for formal in inspect.signature(module.forward).parameters.values():
        if formal.kind == formal.VAR_POSITIONAL:
            names += (f"{formal.name}_{n}" for n in range(count))
        elif formal.kind <= formal.POSITIONAL_OR_KEYWORD:
            names.append(formal.name)
    if count > len(names):
        raise InvalidInputError(
            f"example_inputs has {count} arguments, but forward takes only {len(names)} by position"
        )
    return names[:count]
