"""What each op of PopART's domain `ai.graphcore` means. A rule gives its op's types too."""

from . import collectives, elementwise, indexing, layers, losses, movement, state
from .table import MEANINGS, result_specs

FAMILIES = (collectives, elementwise, indexing, layers, losses, movement, state)
"""Importing a family fills the table."""

__all__ = ["MEANINGS", "result_specs"]
