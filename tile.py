"""Tile programming, under TessellateIPU's names: place data on tiles, and map vertices over it."""

from .frontend.tile import *  # noqa: F403
from .frontend.tile import __all__ as __all__
