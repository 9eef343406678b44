"""Reverse-mode differentiation of the `ipu` dialect. Importing a family registers its rules."""

from . import (
    collectives,
    control,
    elementwise,
    indexing,
    linear,
    links,
    logarithm,
    movement,
    reduction,
)
from .tape import Tape, gradient

__all__ = [
    "Tape",
    "collectives",
    "control",
    "elementwise",
    "gradient",
    "indexing",
    "linear",
    "links",
    "logarithm",
    "movement",
    "reduction",
]
