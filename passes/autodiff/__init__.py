"""Reverse-mode differentiation of the `ipu` dialect. Importing a family registers its rules."""

from . import collectives, control, elementwise, indexing, linear, links, movement, reduction
from .tape import Tape

__all__ = [
    "Tape",
    "collectives",
    "control",
    "elementwise",
    "indexing",
    "linear",
    "links",
    "movement",
    "reduction",
]
