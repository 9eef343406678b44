"""Ops that depend on the order within each row: sorts and scans."""

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ...codelets.combiners import UFUNCS, Combiner
from ...target.dtypes import INT32
from ..attributes import Flag, Int, Text
from ..base import require
from ..literals import from_literal
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import IpuOp, PureOp, require_axis


@irdl_op_definition
class SortOp(IpuOp):
    """Sorts each row along `axis`, and gives the int32 positions that the elements came from.

    Equal elements keep their order, and NaN is the largest. `count` keeps only the first so many.
    """

    name = "ipu.sort"
    input = operand_def()
    values = result_def()
    indices = result_def()
    axis = prop_def(Int)
    descending = prop_def(Flag, default_value=Flag(False))
    count = opt_prop_def(Int)
    traits = traits_def(Pure(), SupportsFloat16())

    def infer(self) -> list[Spec]:
        (shape, dtype), axis = spec_of(self.input), self.axis.data
        require_axis(axis, len(shape))
        count = shape[axis] if self.count is None else self.count.data
        require(0 <= count <= shape[axis], f"cannot keep {count} of {shape[axis]} elements")
        kept = (*shape[:axis], count, *shape[axis + 1 :])
        return [Spec(kept, dtype), Spec(kept, INT32)]


@irdl_op_definition
class CumulateOp(PureOp):
    """Each element combined with all before it along `axis`, by add, mul, max or min.

    Narrow floats accumulate in float32.
    """

    name = "ipu.cumulate"
    input = operand_def()
    axis = prop_def(Int)
    combiner = prop_def(Text, default_value=Text("add"))
    traits = traits_def(SupportsFloat16())

    @property
    def combines_with(self) -> Combiner:
        """`combiner`, as the literal type that the codelets take."""
        return from_literal(self.combiner.data, Combiner)

    def infer(self) -> list[Spec]:
        spec = spec_of(self.input)
        require(self.combiner.data in UFUNCS, f"the combiner must be one of {', '.join(UFUNCS)}")
        require_axis(self.axis.data, len(spec.shape))
        return [spec]


__all__ = ["CumulateOp", "SortOp"]
