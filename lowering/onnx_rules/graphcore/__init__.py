"""The rules for PopART's domain, `ai.graphcore`. Each also serves to infer its op's types."""

from . import collectives, elementwise, indexing, layers, losses, movement, state  # noqa: F401
from .table import GRAPHCORE_RULES, result_specs

__all__ = ["GRAPHCORE_RULES", "result_specs"]
