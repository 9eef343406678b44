"""Rewrites within one level. Each pass class, such as `IpuCse`, is imported at its first use."""

from importlib import import_module
from typing import Any

from .catalogue import class_names, member


def __getattr__(name: str) -> Any:
    if name == "apply_rules":
        return import_module(".rewriting", __name__).apply_rules
    return member(__name__, name)


def __dir__() -> list[str]:
    return ["apply_rules", *class_names(__name__)]
