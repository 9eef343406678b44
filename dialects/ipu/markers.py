"""Identity ops that mark a tensor for `ipu-differentiate`, which then removes them."""

from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def

from ...target.dtypes import kind
from ..attributes import Text
from ..base import require
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp


class MarkerOp(PureOp):
    """An op whose result is its first operand, and which only informs differentiation."""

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


@irdl_op_definition
class SurrogateOp(MarkerOp):
    """An identity of `input` whose gradient goes to `stand_in`, a tensor of the same shape.

    It gives a formula a derivative of its own. The elements of `stand_in` are never read.
    """

    name = "ipu.surrogate"
    input = operand_def()
    stand_in = operand_def()

    def infer(self) -> list[Spec]:
        spec, other = spec_of(self.input), spec_of(self.stand_in)
        suits = spec.shape == other.shape and kind(spec.dtype) == kind(other.dtype) == "f"
        require(suits, f"expected floats of one shape, not {spec} and {other}")
        return [spec]


__all__ = ["DetachOp", "GradientMarkerOp", "MarkerOp", "SurrogateOp"]
