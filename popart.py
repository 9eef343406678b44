"""PopART's Python API over `ipuc.compile`: `from ipuc import popart` runs a PopART script."""

from .frontend import popart as _popart
from .frontend.popart import *  # noqa: F403

__all__: list[str] = []
__all__ += _popart.__all__
