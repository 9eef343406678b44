"""The ops of traced functions and eager tensors. An op with a numpy name has numpy's meaning."""

from .frontend.ops import *  # noqa: F403
from .frontend.ops import __all__ as __all__
