"""The arguments and results of a call, as named tensors within structures of any kind."""

# pyright: basic, reportMissingImports=false

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..utils.structures import map_named, named_leaves
from .errors import Error

_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
_PLAIN = bool | int | float | str | None


class ICustomArgParser(ABC):
    """Finds the tensors in an argument of a class of the user's, and puts others in their place."""

    @abstractmethod
    def yieldTensors(self, struct: Any) -> Iterator[torch.Tensor]: ...

    @abstractmethod
    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[Any]) -> Any: ...


_PARSERS: dict[type, ICustomArgParser] = {}


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser | None) -> None:
    """Has a parser serve a class and its subclasses. None takes it away."""
    if arg_parser is None:
        _PARSERS.pop(arg_data_type, None)
    elif isinstance(arg_parser, ICustomArgParser):
        _PARSERS[arg_data_type] = arg_parser
    else:
        raise Error(f"a parser must be an ICustomArgParser, not {type(arg_parser).__name__}")


def map_arguments(function: Callable[[str, Any], Any], arguments: Mapping[str, Any]) -> Any:
    """Returns a copy of `arguments` with `function(name, leaf)` in the place of each leaf."""

    def apply(name: str, leaf: Any) -> Any:
        if not isinstance(leaf, parsed):
            return function(name, leaf)
        parser = next(_PARSERS[kind] for kind in type(leaf).__mro__ if kind in _PARSERS)
        new = [function(f"{name}_{n}", x) for n, x in enumerate(parser.yieldTensors(leaf))]
        return parser.reconstruct(leaf, iter(new))

    parsed = tuple(_PARSERS)
    return map_named(apply, dict(arguments), "", parsed)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # one of PyTorch's own functions
        return inspect.signature(lambda *args, **kwargs: None)


class Call:
    """The arguments of one call of a model."""

    def __init__(self, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
        try:
            self._bound = bound = signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise AssertionError(f"the call does not suit forward{signature}: {error}") from None
        self._given: dict[str, Any] = {}
        for name, formal in signature.parameters.items():
            if name in bound.arguments:
                value = bound.arguments[name]
                if not (isinstance(value, _PLAIN) and repr(value) == repr(formal.default)):
                    self._given[name] = value
            elif formal.default is formal.empty and formal.kind not in _VARIADIC:
                raise Error(f"the argument {name!r} is missing")
        self.tensors: dict[str, torch.Tensor] = {}
        self.types: dict[str, str] = {}
        """The shape and type of each tensor, and the value of each other leaf, as text."""
        map_arguments(self._note, self._given)

    def _note(self, name: str, leaf: Any) -> Any:
        if name in self.types:
            raise Error(f"two inputs would have the name {name!r}: rename one")
        if torch.is_tensor(leaf):
            self.tensors[name] = leaf
            self.types[name] = f"a {leaf.dtype} tensor of the shape {list(leaf.shape)}"
        elif isinstance(leaf, np.ndarray):
            self.types[name] = (
                f"the {leaf.shape} array {hashlib.sha256(leaf.tobytes()).hexdigest()}"
            )
        else:
            self.types[name] = repr(leaf)
        return leaf

    def require_types(self, compiled: Mapping[str, str]) -> None:
        """Raises unless this call has the `types` of the one that was compiled."""
        for name in (*compiled, *self.types) if self.types != compiled else ():
            old, new = compiled.get(name, "left out"), self.types.get(name, "left out")
            if old != new:
                raise Error(
                    f"the argument {name!r} is {new:.200}, but was {old:.200} when the model was "
                    "compiled. To compile it again, call destroy() first"
                )

    def with_tensors(self, tensors: Mapping[str, Any]) -> inspect.BoundArguments:
        """Returns the arguments with other tensors in the places of those of the same names."""
        given = map_arguments(lambda name, leaf: tensors.get(name, leaf), self._given)
        return inspect.BoundArguments(self._bound.signature, self._bound.arguments | given)


class Slot(str):
    """Stands for the program's output of this name, within what `forward` has returned."""

    __slots__ = ()


def slots_of(returned: Any) -> list[Slot]:
    return [leaf for _, leaf in named_leaves(returned, "") if isinstance(leaf, Slot)]


def filled(returned: Any, output: Callable[[str], Any]) -> Any:
    """Returns a copy of `returned` with the `output` of its name in each `Slot`."""
    return map_named(lambda _, x: output(x) if isinstance(x, Slot) else x, returned, "")
