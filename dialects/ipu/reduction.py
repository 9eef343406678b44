"""Reductions, and the ops that normalise rows."""

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ...codelets.combiners import UFUNCS, Combiner, combine
from ...target.dtypes import FLOAT32, Array, kind
from ..attributes import Flag, Int, Ints, Real, Text
from ..base import require
from ..literals import from_literal
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from ..views import require_axes
from .base import IpuOp, PureOp, require_axis


@irdl_op_definition
class ReduceOp(PureOp):
    """Reduces along `axes` with add, mul, max or min. The reduced axes stay, with extent 1.

    Narrow floats accumulate in float32.
    """

    name = "ipu.reduce"
    input = operand_def()
    combiner = prop_def(Text)
    axes = prop_def(Ints)
    traits = traits_def(SupportsFloat16())

    @property
    def combines_with(self) -> Combiner:
        """`combiner`, as the literal type that the codelets take."""
        return from_literal(self.combiner.data, Combiner)

    def infer(self) -> list[Spec]:
        shape, dtype = spec_of(self.input)
        require(self.combiner.data in UFUNCS, f"the combiner must be one of {', '.join(UFUNCS)}")
        require_axes(self.axes.data, len(shape))
        reduced = tuple(1 if axis in self.axes.data else n for axis, n in enumerate(shape))
        return [Spec(reduced, dtype)]

    def evaluate(self, *operands: Array) -> Array:
        return combine(self.combines_with, operands[0], self.axes.data).astype(operands[0].dtype)


@irdl_op_definition
class ExtremesOp(IpuOp):
    """The min of `lows` and the max of `highs` along `axes`, which stay, with extent 1."""

    name = "ipu.extremes"
    lows = operand_def()
    highs = operand_def()
    least = result_def()
    greatest = result_def()
    axes = prop_def(Ints)
    traits = traits_def(Pure())

    def infer(self) -> list[Spec]:
        (shape, dtype), axes = spec_of(self.lows), self.axes.data
        valid = spec_of(self.highs) == (shape, dtype) and dtype == FLOAT32 and 0 not in shape
        require(valid, "expected two f32 tensors of one shape, which is not empty")
        require_axes(axes, len(shape))
        return [Spec(tuple(1 if axis in axes else n for axis, n in enumerate(shape)), dtype)] * 2


class RowOp(PureOp):
    """An op that maps each row along `axis` of a float tensor to a new row, in float32."""

    input = operand_def()
    axis = prop_def(Int)
    traits = traits_def(SupportsFloat16())

    def infer(self) -> list[Spec]:
        spec = spec_of(self.input)
        require(kind(spec.dtype) == "f", f"expected floats, not {spec}")
        require_axis(self.axis.data, len(spec.shape))
        return [spec]


@irdl_op_definition
class SoftmaxOp(RowOp):
    """exp(x) / sum(exp(x)) along `axis`, computed in float32."""

    name = "ipu.softmax"
    guarded = opt_prop_def(Flag)
    """With it, a row that would be NaN is 0. Only `ipu-fuse-nan-guards` sets it, on a final graph.
    """


@irdl_op_definition
class NormaliseOp(RowOp):
    """(x - mean) / sqrt(variance + epsilon): the core of the layer, group and instance norms."""

    name = "ipu.normalise"
    epsilon = prop_def(Real)
    centre = prop_def(Flag, default_value=Flag(True))
    """Without it the mean is taken as 0, which gives the root-mean-square norm."""


__all__ = ["ExtremesOp", "NormaliseOp", "ReduceOp", "RowOp", "SoftmaxOp"]
