"""PopART's Python API over `ipuc.compile`: `from ipuc import popart` runs a PopART script."""

from .frontend.popart import *  # noqa: F403
from .frontend.popart import __all__ as __all__
from .frontend.popart import __version__ as __version__
