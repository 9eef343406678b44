"""The dialects and passes by name. Each is imported when it is first used.

The pass `foo-bar` is the class `FooBar` in `passes/foo_bar.py` or `lowering/foo_bar.py`, so adding
a pass is adding a file.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException

from ..errors import InvalidInputError

_ROOT = Path(__file__).parent.parent


def _load(module: str, name: str) -> Any:
    return getattr(import_module(f"..{module}", __package__), name)


def dialects() -> dict[str, Callable[[], Dialect]]:
    names = ("onnx", "ipu", "vertex")
    return {name: partial(_load, f"dialects.{name}", name.upper()) for name in names}


@cache
def passes() -> dict[str, Callable[[], type[ModulePass]]]:
    found: dict[str, Callable[[], type[ModulePass]]] = {}
    for folder in ("passes", "lowering"):
        for file in sorted((_ROOT / folder).glob("*_*.py")):
            words = file.stem.split("_")
            class_name = "".join(map(str.capitalize, words))
            # Helpers lie in the same folders, and importing a file to tell would be slow.
            if f"class {class_name}(ModulePass".encode() in file.read_bytes():
                found["-".join(words)] = partial(_load, f"{folder}.{file.stem}", class_name)
    return found


def new_context(allow_unregistered: bool = False) -> Context:
    """A context that knows our dialects and xDSL's."""
    context = Context(allow_unregistered)
    for name, factory in (get_all_dialects() | dialects()).items():
        context.register_dialect(name, factory)
    context.load_registered_dialect(Builtin.name)
    return context


def apply_pass(configured: ModulePass, context: Context, module: ModuleOp) -> None:
    """Runs a pass. Where it refuses in xDSL's way, that becomes a short error of ours."""
    try:
        configured.apply(context, module)
    except DiagnosticException as error:
        raise InvalidInputError(f"{configured.name}: {error}") from None
