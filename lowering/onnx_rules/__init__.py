"""The ONNX rules, each of which lowers one `onnx` op to `ipu` ops. A file holds one family."""

from . import (  # noqa: F401 (each family registers itself)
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
