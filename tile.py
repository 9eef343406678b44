"""Tile programming, under TessellateIPU's names: place data on tiles, and map vertices over it."""

from .frontend import linalg, tile
from .frontend.linalg import *  # noqa: F403
from .frontend.tile import *  # noqa: F403

__all__ = ["linalg"]
__all__ += linalg.__all__
__all__ += tile.__all__
