"""The contrib ops: those that onnxruntime has beside ONNX's own, spelled in standard `onnx` ops.

A file holds one family. `onnx-fold` replaces each such node by its spelling, so that types,
folding, gradients and the host need to know nothing of them.
"""

from . import activation, packed_weights, quantised
from .table import CONTRIB_OPS, contrib_op_of, expand_contrib

FAMILIES = (activation, packed_weights, quantised)
"""Importing a family adds its ops to the table."""

__all__ = ["CONTRIB_OPS", "contrib_op_of", "expand_contrib"]
