"""ipuc behind ONNX's standard backend interface, `onnx.backend`."""

from .frontend.backend import *  # noqa: F403
from .frontend.backend import __all__ as __all__
