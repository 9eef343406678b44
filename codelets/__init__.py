"""The kinds of vertex: each has a signature, a numpy body and a cycle cost."""

from . import (
    bits,
    conv,
    custom,
    elementwise,
    expression,
    indexing,
    reduction,
    sorting,
    split_rows,
    transposed,
)
from .base import CODELETS, Codelet

__all__ = [
    "CODELETS",
    "Codelet",
    "bits",
    "conv",
    "custom",
    "elementwise",
    "expression",
    "indexing",
    "reduction",
    "sorting",
    "split_rows",
    "transposed",
]
