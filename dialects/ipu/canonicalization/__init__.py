"""The patterns that make `ipu` ops fewer or cheaper, for `ipu-simplify` and xDSL's `canonicalize`.

Only powers and fused idioms may round differently. The other patterns are exact.
"""

from ..base import register_pattern
from . import arithmetic, idioms, movement
from .pattern import GraphPattern

PATTERNS: tuple[GraphPattern, ...] = (
    movement.MergeViews(),
    movement.DropEmptyParts(),
    movement.DropShapePreserving(),
    movement.GatherToSlice(),
    movement.ScatterWhereStored(),
    arithmetic.DropLosslessCast(),
    arithmetic.KeepUnpackedFloats(),
    arithmetic.DropNeutralOperand(),
    arithmetic.ExpandPower(),
    arithmetic.SelectConstantSide(),
    arithmetic.KeepMasksSmall(),
    arithmetic.ScaleWhereComputed(),
    idioms.FuseGelu(),
    idioms.FuseNormalise(),
    movement.FoldEmpty(),
)
"""All the patterns, in the order in which they are tried."""

for _pattern in PATTERNS:
    register_pattern(_pattern, _pattern.ROOTS)
