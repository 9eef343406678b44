"""Finds what a call of `forward` has stored in its module, and puts back what was there."""

# pyright: basic, reportMissingImports=false

import sys
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import torch

from ...utils.structures import attributes_of
from ..internals import TABLES

_DEPTH = 4
"""How far containers and plain objects are followed from the module that holds them."""
_ABSENT = object()


class Change(NamedTuple):
    """An attribute of a module, or an item within one, that has been set, added or removed."""

    name: str
    old: Any
    new: Any


class _Holder(NamedTuple):
    prefix: str
    container: Any
    before: dict[Any, Any]

    def now(self) -> dict[Any, Any]:
        container = self.container
        return dict(container.items() if isinstance(container, dict) else enumerate(container))

    def changed_keys(self) -> list[Any]:
        now = self.now()
        keys = dict.fromkeys([*self.before, *now])
        return [key for key in keys if now.get(key, _ABSENT) is not self.before.get(key, _ABSENT)]


class Attributes:
    """All that a module and its submodules hold. As a context, it restores that at its end."""

    def __init__(self, root: torch.nn.Module) -> None:
        self._holders: dict[int, _Holder] = {}
        for path, module in root.named_modules():
            self._visit(f"{path}." if path else "", vars(module), _DEPTH)

    def _visit(self, prefix: str, value: Any, depth: int) -> None:
        if not isinstance(value, dict | list | set | deque | tuple):
            # Python's own objects, such as a queue or a logger, may be shared with other threads.
            is_pythons = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
            value = (
                None if is_pythons and type(value) is not SimpleNamespace else attributes_of(value)
            )
        if value is None or id(value) in self._holders:
            return
        self._holders[id(value)] = holder = _Holder(prefix, value, {})
        holder.before.update(holder.now())
        for key, item in holder.before.items() if depth else ():
            self._visit(prefix if key in TABLES else f"{prefix}{key}.", item, depth - 1)

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for prefix, _, before in self._holders.values():
            yield from ((f"{prefix}{key}", x) for key, x in before.items() if torch.is_tensor(x))

    def changes(self) -> list[Change]:
        found: list[Change] = []
        for holder in self._holders.values():
            now = holder.now() if (keys := holder.changed_keys()) else {}
            found += (Change(f"{holder.prefix}{k}", holder.before.get(k), now.get(k)) for k in keys)
        return found

    def restore(self, only: set[str] | None = None) -> None:
        """Undoes all changes, or `only` those of these names that have replaced a value."""
        for holder in self._holders.values():
            prefix, container, before = holder
            for key in holder.changed_keys():
                if only is not None and f"{prefix}{key}" not in only:
                    continue
                if only is not None or (isinstance(container, dict) and key in before):
                    container[key] = before[key]
                elif isinstance(container, dict):
                    del container[key]
                else:
                    container.clear()
                    (container.update if isinstance(container, set) else container.extend)(
                        before.values()
                    )
                    break

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()


@contextmanager
def evaluating(root: torch.nn.Module) -> Generator[None]:
    """A context in which a module is as after `eval()`, and at whose end it is as it was."""
    with Attributes(root):
        for module in root.modules():
            module.training = False
        yield
