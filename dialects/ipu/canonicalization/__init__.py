"""The patterns that make `ipu` ops fewer or cheaper, for `ipu-simplify` and xDSL's `canonicalize`.

Only powers and fused idioms may round differently. The other patterns are exact.
"""

from functools import cache

from xdsl.ir import Operation

from . import arithmetic, idioms, movement
from .pattern import GraphPattern

PATTERNS: tuple[GraphPattern, ...] = (
    movement.MergeViews(),
    movement.DropEmptyParts(),
    movement.DropShapePreserving(),
    movement.GatherToSlice(),
    arithmetic.DropLosslessCast(),
    arithmetic.KeepUnpackedFloats(),
    arithmetic.DropNeutralOperand(),
    arithmetic.ExpandPower(),
    arithmetic.SelectConstantSide(),
    idioms.FuseGelu(),
    idioms.FuseNormalise(),
    movement.FoldEmpty(),
)
"""All the patterns, in the order in which they are tried."""


@cache
def patterns_for(op_class: type[Operation]) -> tuple[GraphPattern, ...]:
    """The patterns that may rewrite an op of this class."""
    return tuple(pattern for pattern in PATTERNS if issubclass(op_class, pattern.ROOTS))
