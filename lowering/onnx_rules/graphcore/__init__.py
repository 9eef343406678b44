"""The rules for PopART's domain, `ai.graphcore`. Each also serves to infer its op's types."""

from . import collectives, elementwise, indexing, layers, losses, movement, state
from .table import GRAPHCORE_RULES, result_specs

FAMILIES = (collectives, elementwise, indexing, layers, losses, movement, state)
"""Importing a family fills the table."""

__all__ = ["GRAPHCORE_RULES", "result_specs"]
