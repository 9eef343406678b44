"""Brings IR that an earlier release stored up to date. Nothing else knows the older forms."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from .loops import StoredLoopOp, migrate_loops
from .ports import record_old_ports

_STEPS: tuple[Callable[[ModuleOp], None], ...] = (migrate_loops, record_old_ports)
STORED_OPS: dict[str, type[Operation]] = {StoredLoopOp.name: StoredLoopOp}
"""The classes that parse the ops which have lost properties. `migrate` replaces their ops."""


def migrate(module: ModuleOp) -> None:
    """Rewrites a module that has been read but not verified. Present forms stay as they are."""
    for step in _STEPS:
        step(module)
