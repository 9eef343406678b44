"""The ONNX rules, each of which lowers one `onnx` op to `ipu` ops. A file holds one family."""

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

FAMILIES = (
    activation,
    control,
    determinant,
    einsum,
    elementwise,
    indexing,
    gguf,
    graphcore,
    linear,
    movement,
    normalisation,
    optimizers,
    packing,
    ordering,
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
"""Importing a family registers its rules."""

__all__ = ["ONNX_RULES", "apply_rule", "has_rule", "unsupported_reason"]
