"""Reverse-mode differentiation of the `ipu` dialect. Importing a family registers its rules."""

from . import (  # noqa: F401 (each family registers itself)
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

__all__ = ["Tape", "gradient"]
