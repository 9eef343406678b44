"""The kinds of vertex: each has a signature, a numpy body and a cycle cost."""

from . import conv, elementwise, indexing, reduction
from .base import CODELETS, Codelet

__all__ = ["CODELETS", "Codelet", "conv", "elementwise", "indexing", "reduction"]
