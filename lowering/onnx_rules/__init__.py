"""What each ONNX op means, in `ipu` ops. One file holds the rules of one family."""

from . import activation, control, elementwise, linear, movement, normalisation, pooling, reduction
from .registry import RULES, apply_rule, has_rule
from .support import unsupported_reason

FAMILIES = (activation, control, elementwise, linear, movement, normalisation, pooling, reduction)
"""Importing a family registers its rules."""

__all__ = ["RULES", "apply_rule", "has_rule", "unsupported_reason"]
