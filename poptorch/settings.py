"""Groups of options whose setters chain, and which freeze."""

# pyright: basic, reportMissingImports=false

import copy
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from typing import Any, Self

import torch

from . import enums
from .errors import require

_REQUIRED: Any = object()


class Setting:
    """A method that sets the value `name`, which must be of `kinds` and pass any `check`."""

    def __init__(
        self,
        name: str,
        default: Any,
        kinds: Any = None,
        omitted: Any = _REQUIRED,
        check: tuple[Callable[[Any], bool], str] | None = None,
    ) -> None:
        """`omitted` is what a call without an argument sets. `check` also says what it asks."""
        self.name, self.default, self._omitted, self._check = name, default, omitted, check
        self._kinds = kinds or type(default)

    def __set_name__(self, owner: type, method: str) -> None:
        self._method = method

    def __get__(self, settings: Any, owner: type) -> Callable[..., Any]:
        return partial(self._set, settings)

    def _set(self, settings: "Settings", /, *args: Any, **kwargs: Any) -> "Settings":
        value, *surplus = [*args, *kwargs.values()] or [self._omitted]
        if surplus or value is _REQUIRED:
            raise TypeError(f"{self._method} takes one argument")
        value = bool(value) if self._kinds is bool and value in (0, 1) else value
        wanted = getattr(self._kinds, "__name__", self._kinds)
        require(isinstance(value, self._kinds), f"{self._method} takes {wanted}, not {value!r:.60}")
        if self._check is not None:
            require(self._check[0](value), f"{self._method} takes {self._check[1]}, not {value!r}")
        return settings._set(**{self.name: value})


class Settings:
    """Values that read as attributes, and that only methods set."""

    def __init__(self, **values: Any) -> None:
        declared = (
            x for kind in type(self).__mro__ for x in vars(kind).values() if isinstance(x, Setting)
        )
        vars(self).update({x.name: copy.copy(x.default) for x in declared}, **values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} has no option {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"an option is set by its method, so {name!r} cannot be assigned")

    def _set(self, **values: Any) -> Self:
        if "_is_frozen" in vars(self):
            raise AttributeError(
                "these options are frozen, as a model or a DataLoader has them: change a clone()"
            )
        vars(self).update(values)
        return self

    def _groups(self) -> Iterator[tuple[str, "Settings"]]:
        """Yields itself and the groups within it, each with the prefix of its values' names."""
        yield "", self
        yield from ((f"{name}.", x) for name, x in vars(self).items() if isinstance(x, Settings))

    def _freeze(self) -> Self:
        for _, group in self._groups():
            vars(group)["_is_frozen"] = True
        return self

    def clone(self) -> Self:
        """Returns a copy that is not frozen."""
        for _, group in (copied := copy.deepcopy(self))._groups():
            vars(group).pop("_is_frozen", None)
        return copied

    def __repr__(self) -> str:
        shown = (f"{name}={x!r}" for name, x in vars(self).items() if name != "_is_frozen")
        return f"{type(self).__name__}({', '.join(shown)})"


def to_data(value: Any) -> Any:
    """Returns an option's value for JSON, with an enum as "OutputMode.All"."""
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_data, value))
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    return value if isinstance(value, int | float | str | None) else repr(value)


def from_data(data: Any) -> Any:
    """Returns the value for what `to_data` gives."""
    if isinstance(data, dict):
        return {key: from_data(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(from_data, data))
    if not isinstance(data, str):
        return data
    owner, _, name = data.partition(".")
    if owner == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
        return dtype
    return getattr(vars(enums).get(owner), "__members__", {}).get(name, data)
