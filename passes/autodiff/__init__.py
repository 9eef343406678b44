"""Reverse-mode differentiation of the `ipu` dialect. Importing a family registers its rules."""

# pyright: reportUnusedImport=false
# ruff: noqa: F401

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

__all__ = ["Tape", "gradient"]
