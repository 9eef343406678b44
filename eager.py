"""Ops that run one at a time, on devices that follow the rules of TensorFlow's eager context."""

from .frontend.eager import *  # noqa: F403
from .frontend.eager import __all__ as __all__
