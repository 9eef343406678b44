"""Blocks, which say from where on a model's ops belong to which stage."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from itertools import count
from typing import Any

import torch

from ..torch_io.internals import pre_hooks_of
from .errors import Error, require
from .tracing import current_trace


@dataclass
class Block:
    """A context whose ops belong to one block. After it, an op needs another block."""

    user_id: str | None = None
    ipu_id: int | None = None

    def __post_init__(self) -> None:
        is_ipu = self.ipu_id is None or (isinstance(self.ipu_id, int) and self.ipu_id >= 0)
        require(is_ipu, f"there is no IPU {self.ipu_id!r}")

    def __enter__(self) -> None:
        if trace := current_trace():
            trace.begin_block(None if self.user_id is None else str(self.user_id), self.ipu_id)

    def __exit__(self, *_: object) -> None:
        if trace := current_trace():
            trace.end_block()

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """Begins a block that lasts until the next one."""
        Block(user_id, ipu_id).__enter__()

    @staticmethod
    def useAutoId() -> None:
        """Names the next unnamed block "0" again."""
        if trace := current_trace():
            trace.block_numbers = count()


class _Tag(Block):
    """The hook with which a module begins a block."""

    def __call__(self, module: torch.nn.Module, args: Any) -> None:
        self.__enter__()


class FunctionModule(torch.nn.Module):
    """A function, as a module."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def shallow_copy(module: torch.nn.Module) -> torch.nn.Module:
    """Returns what `copy.copy` would, also for a parametrized module, which refuses that."""
    vars(copied := object.__new__(type(module))).update(vars(module))
    return copied


def _tags_of(module: torch.nn.Module) -> dict[int, _Tag]:
    return {key: hook for key, hook in pre_hooks_of(module).items() if isinstance(hook, _Tag)}


def BeginBlock(
    layer_to_call: Callable[..., Any], user_id: str | None = None, ipu_id: int | None = None
) -> torch.nn.Module:
    """Tags a module in place, so that a block begins with each call of it, and returns it."""
    if not callable(layer_to_call):
        raise Error(f"BeginBlock takes a module or a function, not {type(layer_to_call).__name__}")
    is_module = isinstance(layer_to_call, torch.nn.Module)
    module: Any = layer_to_call if is_module else FunctionModule(layer_to_call)
    if _tags_of(module):
        raise Error(f"this {type(module).__name__} begins a block already: call removeBlocks first")
    module.register_forward_pre_hook(_Tag(user_id, ipu_id), prepend=True)
    return module


def BlockFunction(user_id: str | None = None, ipu_id: int | None = None) -> Callable[..., Any]:
    """Returns a decorator that runs a function within a `Block`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def within_block(*args: Any, **kwargs: Any) -> Any:
            with Block(user_id, ipu_id):
                return function(*args, **kwargs)

        return within_block

    return decorate


def removeBlocks(module: torch.nn.Module) -> None:
    """Takes the tags of `BeginBlock` off a module and all its submodules."""
    for inner in module.modules():
        for key in _tags_of(inner):
            del pre_hooks_of(inner)[key]


def _showing_tags(module: Any) -> Any:
    """Returns a shallow copy of a module, in which each class's name shows its tag."""
    shown = shallow_copy(module)
    tags = (
        f"BeginBlock(user_id={x.user_id}, ipu_id={x.ipu_id}) " for x in _tags_of(module).values()
    )
    name = "".join(tags) + module._get_name()
    children = {key: x if x is None else _showing_tags(x) for key, x in module._modules.items()}
    vars(shown).update(_modules=children, _get_name=lambda: name)
    return shown


def module_repr(module: torch.nn.Module) -> str:
    """Returns the module's `repr`, with `BeginBlock(…)` before each class that is tagged."""
    return repr(_showing_tags(module))
