"""The kinds of vertex: each has a signature, a numpy body and a cycle cost."""

from . import (  # noqa: F401 (each family registers itself)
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

__all__ = ["CODELETS", "Codelet"]
