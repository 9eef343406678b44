"""Tile programming, under TessellateIPU's names: place data on tiles, and map vertices over it."""

from .frontend import tile as _tile
from .frontend.tile import *  # noqa: F403

__all__: list[str] = []
__all__ += _tile.__all__
