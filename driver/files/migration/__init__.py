"""Brings IR that an earlier release stored up to date. Nothing else knows the older forms."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from .ports import record_old_ports

_STEPS: tuple[Callable[[ModuleOp], None], ...] = (record_old_ports,)


def migrate(module: ModuleOp) -> None:
    """Rewrites a module that has been read but not verified. Present forms stay as they are."""
    for step in _STEPS:
        step(module)
