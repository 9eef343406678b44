"""Identity ops that mark a tensor for `ipu-differentiate`, which then removes them."""

from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def

from ..attributes import Text
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp


class MarkerOp(PureOp):
    """An op whose result is its operand, and which only informs differentiation."""

    input = operand_def()
    traits = traits_def(SupportsFloat16())

    def infer(self) -> list[Spec]:
        return [spec_of(self.input)]


@irdl_op_definition
class DetachOp(MarkerOp):
    """An identity through which no gradient flows."""

    name = "ipu.detach"


@irdl_op_definition
class GradientMarkerOp(MarkerOp):
    """A gradient marker: an identity that names an inner tensor whose gradient is asked for."""

    name = "ipu.tap"
    tensor = prop_def(Text)


TapOp = GradientMarkerOp
"""A stable alias, which matches the op's name in the IR."""

__all__ = ["DetachOp", "GradientMarkerOp", "MarkerOp", "TapOp"]
