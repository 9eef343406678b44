"""Second names for modules, so that `import ipuc.ops` finds `ipuc.frontend.ops` when asked."""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast


class _Aliases:
    """A finder and a loader. `importlib.abc` would slow every command's start."""

    def __init__(self, homes: Mapping[str, str]) -> None:
        self._homes = homes

    def _home_of(self, name: str) -> str | None:
        for alias, home in self._homes.items():
            if f"{name}.".startswith(f"{alias}."):
                return home + name.removeprefix(alias)
        return None

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, cast(Any, self)) if self._home_of(name) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = self._home_of(module.__name__)
        assert home is not None
        sys.modules[module.__name__] = import_module(home)


def install(package: str, homes: Mapping[str, str]) -> None:
    """`homes` maps each name in the package to the relative name of the module that it means."""
    absolute = {f"{package}.{alias}": package + home for alias, home in homes.items()}
    sys.meta_path.insert(0, _Aliases(absolute))
