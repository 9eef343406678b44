"""Eager execution: ops run one at a time, placed on devices as in TensorFlow's eager context."""

from .frontend.eager import *  # noqa: F403
from .frontend.eager import __all__ as __all__
