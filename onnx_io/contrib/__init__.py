"""The contrib ops: those that onnxruntime has beside ONNX's own, spelled in standard `onnx` ops.

A file holds one family. `onnx-fold` replaces each such node by its spelling, so that types,
folding, gradients and the host need to know nothing of them.
"""

# Importing a family registers it.
# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import (
    activation,
    attention,
    experimental,
    group_query_attention,
    normalisation,
    packed_weights,
    positions,
    products,
    quantised,
)
from .table import CONTRIB_OPS, contrib_op_of, expand_contrib

__all__ = ["CONTRIB_OPS", "contrib_op_of", "expand_contrib"]
