"""The ONNX rules, each of which lowers one `onnx` op to `ipu` ops. A file holds one family."""

# Importing a family registers it.
# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import (
    activation,
    control,
    determinant,
    einsum,
    elementwise,
    gguf,
    graphcore,
    indexing,
    linear,
    movement,
    normalisation,
    optimizers,
    ordering,
    packing,
    patches,
    pooling,
    quantisation,
    random,
    recurrent,
    reduction,
    resize,
    roi,
    sampling,
    signal,
)
from .registry import ONNX_RULES, apply_rule, has_rule
from .support import unsupported_reason

__all__ = ["ONNX_RULES", "apply_rule", "has_rule", "unsupported_reason"]
