"""The rules for PopART's domain, `ai.graphcore`. Each also serves to infer its op's types."""

# Importing a family registers it.
# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import collectives, elementwise, indexing, layers, losses, movement, state
from .table import GRAPHCORE_RULES, result_specs

__all__ = ["GRAPHCORE_RULES", "result_specs"]
