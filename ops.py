"""The ops of traced functions and eager tensors. Those with numpy's names have its meaning."""

from .frontend import ops as _ops
from .frontend.ops import *  # noqa: F403

__all__: list[str] = []
__all__ += _ops.__all__
