"""The `ipu-simplify` pass."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ipu.canonicalization import PATTERNS
from ..rewriting import apply_patterns


@dataclass(frozen=True)
class IpuSimplify(ModulePass):
    """Rewrites `ipu` ops to fewer or cheaper ones, by the dialect's canonicalization patterns.

    Only powers and fused idioms may round differently. xDSL's `canonicalize` applies the same
    patterns, but slower, and to other dialects too.
    """

    name = "ipu-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, PATTERNS, until_stable=True)
