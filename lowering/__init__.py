"""From one level to the next, and the planners. Each pass class is imported at its first use."""

from typing import Any

from ..passes.catalogue import class_names, member


def __getattr__(name: str) -> Any:
    return member(__name__, name)


def __dir__() -> list[str]:
    return class_names(__name__)
