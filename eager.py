"""Ops that run one at a time, on devices that follow the rules of TensorFlow's eager context."""

from .frontend import eager as _eager
from .frontend.eager import *  # noqa: F403

__all__: list[str] = []
__all__ += _eager.__all__
