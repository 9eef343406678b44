"""Ops with indices that are known only at run time."""

from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ...target.dtypes import kind
from ..attributes import Flag, Int
from ..base import require
from ..types import Spec, spec_of
from .base import PureOp, require_axis


@irdl_op_definition
class GatherOp(PureOp):
    """ONNX's Gather, once for each position on the first `batch_axes` axes of both operands.

    The result is `data[:axis] + indices[batch_axes:] + data[axis + 1:]`. A negative index counts
    from the end. One that is out of range stops the run, or with `zero_out_of_range` reads zeros,
    as a negative one then does too.
    """

    name = "ipu.gather"
    data = operand_def()
    indices = operand_def()
    axis = prop_def(Int)
    batch_axes = prop_def(Int, default_value=Int(0))
    zero_out_of_range = prop_def(Flag, default_value=Flag(False))

    def infer(self) -> list[Spec]:
        (shape, dtype), indices = spec_of(self.data), spec_of(self.indices)
        axis, batch = self.axis.data, self.batch_axes.data
        require_axis(axis, len(shape))
        require(kind(indices.dtype) in "iu", f"indices must be integers, not {indices}")
        require(
            0 <= batch <= axis and indices.shape[:batch] == shape[:batch],
            f"{list(shape)} and {list(indices.shape)} do not share {batch} axes before axis {axis}",
        )
        return [Spec((*shape[:axis], *indices.shape[batch:], *shape[axis + 1 :]), dtype)]


OPS = (GatherOp,)
