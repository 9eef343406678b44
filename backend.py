"""ipuc behind ONNX's standard backend interface, `onnx.backend`."""

from .frontend import backend as _backend
from .frontend.backend import *  # noqa: F403

__all__: list[str] = []
__all__ += _backend.__all__
