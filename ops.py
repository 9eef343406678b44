"""The ops of traced functions and eager tensors. Those with numpy's names have its meaning."""

from .frontend.ops import *  # noqa: F403
from .frontend.ops import __all__ as __all__
