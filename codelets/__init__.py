"""The kinds of vertex: each has a signature, a numpy body and a cycle cost."""

# Importing a family registers it.
# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import (
    bits,
    chance,
    conv,
    custom,
    elementwise,
    expression,
    indexing,
    packed_product,
    reduction,
    scattering,
    sorting,
    split_rows,
    transposed,
)
from .base import CODELETS, Codelet

__all__ = ["CODELETS", "Codelet"]
